import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tooling.web.wiki.languages import language_of
from tooling.web.wiki.rendered import from_html
from tooling.web.wiki.wikitext import from_wikitext

REX = """{{Short description|A dog}}
{{Infobox character
| name = {{PAGENAME}}
| image = [[File:Rex_front.png|200px]]
| image2 = <gallery>
Rex back.jpg|From behind
</gallery>
| image_size = 200px
| birthday = {{birth date|2001|3|9}}<ref>{{cite web|title=Source}}</ref>
| likes = [[Bone|Bones]]<br>Naps
| rival =
}}
'''Rex''' ({{lang|ja|レックス}}) is a [[dog]]&nbsp;who ''bakes.<ref name=a>Unseen.</ref> \
He naps.{{citation needed|date=May}}
[[File:Oven.png|thumb|200px|Rex at his [[oven]]]]
== Story ==
<!-- unseen -->{{Main|Story of Rex}}
* He wins a [https://prize.example prize].
{| class="wikitable"
! Year !! Bake
|-
| 2020 || Pie
|}
== References ==
{{Reflist}}
__NOTOC__[[Category:Cast]] [[de:Rex]] [[Kategorie:Hunde]]
"""
REX_HTML = """<table class="infobox"><tr><th>Likes</th><td>Bones<br>Naps</td></tr></table>
<p><b>Rex</b> is a dog who bakes.</p><h2>Story</h2><ul><li>He wins a prize.</li></ul>"""
LONG = "He was found in a bakery, and has not left it since. " * 5


def test_wikitext_becomes_prose_with_the_facts_up_front():
    assert from_wikitext(REX, "Rex", "Kategorie").text == (
        "Rex (レックス) is a dog who bakes. Name: Rex. Birthday: 2001-3-9. Likes: Bones, Naps.\n\n"
        "He naps.\nFrom behind\nRex at his oven\nStory:\nHe wins a prize.\nYear: 2020; Bake: Pie"
    )


@pytest.mark.parametrize(
    ("source", "seen"),
    [
        ("Rex is {{em|no}} friend of Tom.", "Rex is no friend of Tom."),
        ("Rex is {{em|1=no}} friend, {{not}} he.", "Rex is no friend, not he."),
        ("Rex is {{font color|red|no}} {{highlight|text=cat}}.", "Rex is no cat."),
        ("Rex is <s>dead</s> alive.", "Rex is [struck out: dead] alive."),
        ("Rex is {{strike|dead}} alive.", "Rex is [struck out: dead] alive."),
        ("He likes {{ubl|red buns|long naps}}.", "He likes red buns, long naps."),
        ("{{nihongo|Rex|レックス|Rekkusu|lead=yes}} bakes.", "Rex (レックス, Rekkusu) bakes."),
        ("He is {{convert|5|ft|11|in|cm|0|abbr=on}} tall.", "He is 5 ft 11 in tall."),
        ("He ran {{cvt|5|to|8|km|mi}}.", "He ran 5 to 8 km."),
        ("He ate {{frac|2|1|2}} of {{formatnum:1200}}.", "He ate 2 1/2 of 1200."),
        ("Born {{circa|1900}}, he has 10<sup>6</sup>.", "Born circa 1900, he has 10^6."),
        ("He naps{{when|date=May 2020}}{{r|Volume 1}}<ref>A.</ref>.", "He naps."),
        (
            "-{zh-cn:温泉物语; zh-tw:湯屋奇譚}-在-{云}-杉镇-{H|zh-cn:甲;zh-tw:乙}-。",
            "温泉物语在云杉镇。",
        ),
        ("-{A|zh-hans:甲;zh-hant:乙;}-和-{R|丙}-", "甲和丙"),
        ("It is <math>x-{a}-b</math>.", "It is x-{a}-b."),
        ("See [[wp:Dog|dogs]] [[File:Paw.png|16px|Paw]] here.[[fr:Rex]]", "See dogs here."),
        ("{{Quote|Woof.|Rex}}\nRex bakes.", "Rex bakes.\n\nWoof. (Rex)"),
        ("{{Dog|name=Rex|age=3}}\nRex bakes.", "Rex bakes. Name: Rex. Age: 3."),
        ('Rex bakes.\n{| class="navbox"\n| Tom\n|}', "Rex bakes."),
        ("Dogs.\n== Tom ==\n{{Infobox|age=3}}", "Dogs.\n\nTom:\nAge: 3."),
    ],
)
def test_wikitext_says_what_a_reader_sees(source, seen):
    assert from_wikitext(source, "Rex").text == seen


def test_the_long_fields_of_a_page_that_is_one_template_are_prose():
    source = (
        "{{Cast Database:Character Template\n| Image = Rex.jpg\n| RealName = Rex\n"
        f"| History = {LONG}\n===Later===\nHe drew rex.gif in 2011.\n| Personality = {LONG}\n}}}}"
    )

    assert from_wikitext(source, "Rex").text == (
        f"Real Name: Rex.\n\nHistory:\n{LONG.strip()}\nLater:\nHe drew rex.gif in 2011.\n"
        f"Personality: {LONG.strip()}"
    )


def test_looks_are_facts_and_layout_is_not():
    facts = ["height", "hair color", "eye_colour", "class", "fighting style", "body size", "order"]
    layout = ["image_size", "bodystyle", "title color", "ImageWidth", "alt"]
    fields = "".join(f"| {name} = Some\n" for name in [*facts, *layout])

    article = from_wikitext(f"{{{{Character\n{fields}| width = 200px\n}}}}", "Rex")

    assert article.facts == [f"{name.replace('_', ' ').capitalize()}: Some." for name in facts]


def test_no_field_of_a_large_infobox_is_lost():
    fields = "".join(f"| skill {n} = Trick {n}\n" for n in range(60))

    assert "Skill 59: Trick 59." in from_wikitext(f"{{{{Infobox\n{fields}}}}}", "Rex").text


@pytest.mark.parametrize(
    ("source", "seen"),
    [
        (
            "<tabber>\nPup={{Infobox|age=1}}\n|-|\nAdult={{Infobox|age=9}}\n</tabber>",
            "Age (Pup): 1. Age (Adult): 9.",
        ),
        (
            "{{#tag:tabber|Pup={{Infobox|age=1}}{{!}}-{{!}}Adult={{Infobox|age=9}}}}",
            "Age (Pup): 1. Age (Adult): 9.",
        ),
        ("{{Infobox|age=1|module={{Infobox baker|embed=yes|oven=Gas}}}}", "Age: 1. Oven: Gas."),
        ("{{Infobox|age=1|module={{Baker|oven=Gas|hat=Tall}}}}", "Age: 1. Oven: Gas. Hat: Tall."),
        ("{{Infobox|image=<tabber>A=[[File:a.png]]|-|B=[[File:b.png]]</tabber>|age=1}}", "Age: 1."),
        ("{{Infobox|image=[[File:a.png|99px]]<br>As a pup|age=1}}", "Age: 1.\n\nAs a pup"),
        ("{{Infobox|image=a.png{{!}}As a pup|age=1}}", "Age: 1.\n\nAs a pup"),
    ],
)
def test_infoboxes_within_tabs_and_fields_keep_their_facts(source, seen):
    assert from_wikitext(f"{source}\nRex bakes.", "Rex").text == f"Rex bakes. {seen}"


def test_a_rendered_page_keeps_its_tabs_groups_tables_and_loose_text():
    def tabs(**panels):
        labels = "".join(f'<li class="wds-tabs__tab"><a>{label}</a></li>' for label in panels)
        bodies = "".join(f'<div class="wds-tab__content">{one}</div>' for one in panels.values())
        return f'<div class="wds-tabber"><ul>{labels}</ul>{bodies}</div>'

    def row(label, value):
        return f'<div class="pi-data"><h3>{label}</h3><div>{value}</div></div>'

    pictures = tabs(A='<img src="data:," data-src="a.png">', B='<img src="b.png">')
    group = (
        '<section class="pi-smart-group"><section><h3>Hair</h3><h3>Rank</h3></section>'
        '<section><div>Red</div><div><img width="20" alt="Five stars"></div></section></section>'
    )
    pup = f'<aside><h2 class="pi-header">Looks</h2>{pictures}{row("Age", 1)}{group}</aside>'
    adult = f"<aside>{row('Age', 9)}{row('History', LONG)}</aside>"

    article = from_html(
        f'<div class="hatnote">For the cat, see Tom.</div>{tabs(Pup=pup, Adult=adult)}'
        'Rex is <s>dead</s> alive.<!-- unseen --><span style="display: none">Key</span>'
        "<h2>Bakes</h2><table><tr><th>Year</th><th>Bake</th></tr><tr><td>2020</td><td>Pie</td></tr>"
        '</table><table class="navbox"><tr><td>Tom</td></tr></table>'
        '<div>From a wiki, under <a href="//creativecommons.org/licenses/by/4.0">CC</a>.</div>'
    )

    assert article.text == (
        "Rex is [struck out: dead] alive. Age (Pup): 1. Hair (Pup): Red. Rank (Pup): Five stars. "
        f"Age (Adult): 9.\n\nHistory (Adult): {LONG.strip()}\nBakes:\nYear: 2020; Bake: Pie"
    )
    assert article.pictures == ["a.png", "b.png"]


@pytest.mark.parametrize(
    "box",
    [
        '<table class="infobox"><tr><td><img src="r.png"><img src="flag.png" width="20"></td></tr>'
        "<tr><th>Likes</th><td>Bones<br>Naps</td></tr></table>",
        '<aside><img src="r.png"><div class="pi-data"><h3>Likes</h3>'
        "<div>Bones<br>Naps</div></div></aside>",
        '<div class="druid-infobox"><img src="r.png"><div><div class="druid-label">Likes</div>'
        "<div><ul><li>Bones</li><li>Naps</li></ul></div></div></div>",
    ],
)
def test_html_becomes_prose_with_the_facts_up_front(box):
    article = from_html(
        f'{box}<p>Rex <b>bakes</b>.<sup class="reference">[1]</sup><script>x</script></p>'
        '<h2>Notes</h2><ol class="references"><li>Unseen.</li></ol>'
    )

    assert (article.text, article.pictures) == ("Rex bakes. Likes: Bones, Naps.", ["r.png"])


PIECES = (
    "{{ }} [[ ]] | = \n * == <ref> </ref> <br> {| |} a.png Infobox word : &#0; &#xD800; <p> -{ }- "
    "<tabber> </tabber> |-| <table> </table> <tr> <td> <th> <aside> <s> </s> ! |- cvt 1 &#xE002;"
)


@given(st.lists(st.sampled_from([*PIECES.split(" "), " "]), max_size=40).map("".join))
def test_any_markup_gives_text(source):
    for article in (from_wikitext(source, "Rex"), from_html(source)):
        assert article.text == article.text.strip() and not re.search(
            "[\ue000-\ue003]", article.text
        )


@pytest.mark.parametrize(
    ("query", "meme", "language"),
    [
        ("distracted boyfriend", "", "en"),
        ("Hatsune Miku", "", "en"),
        ("Bielefeld", "de-at", "de"),
        ("Bielefeld Verschwörung Bedeutung", "", "de"),
        ("原神 OP", "", "zh"),
        ("初音未来", "ja", "ja"),
        ("初音ミク", "", "ja"),
        ("Doge", "zh", "en"),
        ("무야호", "", "ko"),
        ("ждун мем", "", "ru"),
        ("404", "../x", "en"),
    ],
)
def test_wikipedia_is_chosen_by_the_meme_and_the_query(query, meme, language):
    assert language_of(query, meme) == language
