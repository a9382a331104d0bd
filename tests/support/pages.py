"""Reading a page, and checking that it is inert and self-contained."""

import re
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

HOSTILE = "</title></pre><script>x</script>\"'><img src=x onerror=y>&amp; \u6a21\u578b"
TAGS = (
    "html head meta title style body section div article details summary figure pre code "
    "h1 h2 h3 p a b i span small svg path circle table tr th td"
)
ATTRIBUTES = (
    "class id href title style lang charset name content http-equiv aria-hidden d cx cy r open"
)


def parse(text):
    """It fails on tags that do not nest."""
    builder = TreeBuilder()

    class Parser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            builder.start(tag, dict(attributes))
            if tag in ("meta", "base"):
                builder.end(tag)

        def handle_endtag(self, tag):
            assert builder.end(tag).tag == tag

        def handle_data(self, data):
            builder.data(data)

    Parser().feed(text.strip().replace("<!doctype html>\n", "", 1))
    return builder.close()


def of_class(root, name):
    return [each for each in root.iter() if name in each.get("class", "").split()]


def text_of(element):
    return "".join(element.itertext())


def assert_inert(root):
    anchors = [each.get("id") for each in root.iter() if "id" in each.attrib]
    links = {each.get("href") for each in root.iter() if "href" in each.attrib}
    assert len(set(anchors)) == len(anchors)
    assert links <= {f"#{anchor}" for anchor in anchors}
    assert {each.tag for each in root.iter()} <= set(TAGS.split())
    assert {name for each in root.iter() for name in each.attrib} <= set(ATTRIBUTES.split())
    assert not re.search(r"url\(|@import", root.find("head/style").text)
