import pytest
from hypothesis import given
from hypothesis import strategies as st

from tooling.web.wiki.languages import language_of
from tooling.web.wiki.markup import from_html, from_wikitext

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
| unseen || cell
|}
== References ==
{{Reflist}}
__NOTOC__[[Category:Cast]] [[de:Rex]] [[Kategorie:Hunde]]
"""


def test_wikitext_becomes_prose_with_the_facts_up_front():
    article = from_wikitext(REX, "Rex", "Kategorie")

    assert article.text == (
        "Rex (レックス) is a dog who bakes. Name: Rex. Birthday: 2001-3-9. Likes: Bones, Naps.\n\n"
        "He naps.\nStory:\nHe wins a prize."
    )
    assert article.pictures == ["Rex front.png", "Rex back.jpg"]


@pytest.mark.parametrize(
    "box",
    [
        '<table class="infobox"><tr><td><img src="r.png"><img src="flag.png" width="20"></td></tr>'
        "<tr><th>Likes</th><td>Bones<br>Naps</td></tr></table>",
        '<aside><img src="r.png"><div class="pi-data"><h3>Likes</h3>'
        "<div>Bones<br>Naps</div></div></aside>",
    ],
)
def test_html_does_too(box):
    article = from_html(
        f'{box}<p>Rex <b>bakes</b>.<sup class="reference">[1]</sup><script>x</script></p>'
        '<h2>Notes</h2><ol class="references"><li>Unseen.</li></ol>'
    )

    assert (article.text, article.pictures) == ("Rex bakes. Likes: Bones, Naps.", ["r.png"])


PIECES = "{{ }} [[ ]] | = \n * == <ref> </ref> <br> {| |} a.png Infobox word : &#0; &#xD800; <p>"


@given(st.lists(st.sampled_from([*PIECES.split(" "), " "]), max_size=40).map("".join))
def test_any_markup_gives_text(source):
    for article in (from_wikitext(source, "Rex"), from_html(source)):
        assert article.text == article.text.strip() and "\ue000" not in article.text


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
