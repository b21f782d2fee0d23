import re
import tomllib

from memeagent.settings import AllSettings
from tests.fakes.manual import ROOT
from tests.manual import reference

TEXT = reference.PAGE.read_text("utf-8")


def test_the_tables_are_current():
    assert reference.GENERATED.findall(TEXT) == list(reference.TABLES)
    assert reference.current() == TEXT, "Run: python -m tests.manual.reference"


def test_a_setting_is_described_once_by_its_flag_or_else_by_its_field():
    described = [name for name, field in AllSettings.model_fields.items() if field.description]

    assert sorted([*described, *reference.flag_help()]) == sorted(AllSettings.model_fields)


def test_every_extra_is_listed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    section = TEXT.partition("## Extras")[2].partition("\n## ")[0]
    listed = re.findall(r"`(\w+)`", "".join(re.findall(r"^\| (.*?) \|", section, re.M)))

    assert {*listed, "dev"} == set(project["optional-dependencies"])
