"""The review page and the offline pages in Chromium, against a server that the test starts."""

import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from PIL import Image
from support import photo, photos
from test_review import FAKES, rows

MARKUP = "<img src=x onerror=window.hacked=1>"
LONG = "a rather long name of a class"
CLASSES = ["red", MARKUP, LONG, "yellow", "cyan"]


class Person:
    def __init__(self, page):
        self.page = page
        self.wait()

    def wait(self):
        self.page.wait_for_selector("body[aria-busy=false]")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.wait()

    def tap(self, selector):
        self.page.locator(selector).first.tap()
        self.wait()

    def type(self, text):
        self.press("n")
        self.page.keyboard.type(text)

    @property
    def name(self):
        return self.page.text_content("#name")

    @property
    def truth(self):
        return Path(self.name).parent.name

    @property
    def message(self):
        return self.page.text_content("#message")


@pytest.fixture
def start():
    """Starts a command's server. It returns the process, and a function that opens a tab."""
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    photos(Path("all"), CLASSES, train=0, test=8, noise=25)
    Path("all/test").rename("new")
    with api.sync_playwright() as playwright, ExitStack() as servers:
        browser, troubles = playwright.chromium.launch(executable_path=chromium), []

        def run(*command):
            words = [sys.executable, "-m", "circles", *(command or ["review", "new", "--classes", ",".join(CLASSES)])]
            server = servers.enter_context(subprocess.Popen([*words, *FAKES], stdout=subprocess.PIPE, text=True))
            servers.callback(server.kill)
            address = server.stdout.readline().strip()

            def open_tab(**device):
                page = browser.new_page(**device)
                page.on("pageerror", lambda error: troubles.append(error))
                page.on("request", lambda sent: sent.url.startswith(address.split("?")[0]) or troubles.append(sent.url))
                page.goto(address)
                return Person(page)

            return server, open_tab

        yield run
        assert troubles == [] and not any(tabs.pages[0].evaluate("window.hacked") for tabs in browser.contexts)


def saved():
    return {row["image"]: row["label"] for row in rows("labels-answers.csv")}


def test_by_keyboard_with_a_second_tab_and_a_killed_server(start):
    server, open_tab = start()
    listening = [link.laddr.ip for link in psutil.Process(server.pid).net_connections() if link.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    person, older, given = open_tab(), open_tab(), {}
    address, fetch = person.page.url, person.page.request.get
    refused = [
        fetch(address, headers=headers) for headers in ({"Origin": "http://example.com"}, {"Host": "example.com"})
    ]
    assert [reply.status for reply in (fetch(address[:-1]), *refused)] == [403, 403, 400]
    for _ in range(8):
        given[person.name] = person.truth
        person.press(str(1 + CLASSES.index(person.truth)))
        assert saved() == given
    older.press("x")
    assert "another tab" in older.message and saved() == given

    name = person.name
    person.type("NULL")
    person.page.click("#accept")  # it takes the typed label, not the guess
    person.wait()
    assert saved()[name] == "NULL" and person.page.input_value("#typed") == ""
    person.press("u")
    assert person.name == name and saved() == given and person.page.locator("#classes button").count() == 5
    person.page.dblclick("#reject", delay=60)
    person.wait()
    assert saved() == given | {name: ""}

    person.page.click("#write")
    person.wait()
    Path("labels.csv").unlink()
    given[person.name] = person.truth
    person.press("Enter")  # it accepts the guess, and does not press the button again
    assert not Path("labels.csv").exists() and len(saved()) == 10
    server.kill()
    person.press("1")
    assert "not confirmed" in person.message

    server, open_tab = start()
    person = open_tab()
    assert person.page.text_content("#count") == "10 of 40 answered"
    person.press("v", "v", "v", "ArrowRight", "ArrowRight", "Enter")  # the answer before the last
    assert person.name == name
    person.press(str(1 + CLASSES.index(person.truth)), "v")
    skipped = person.name
    person.press("s")
    while person.page.locator("#name").count():
        person.press(str(1 + CLASSES.index(person.truth)))
    if skipped not in saved():  # unless it was drawn as a spot check meanwhile
        person.press("Enter")
        assert person.name == skipped
        person.press("Enter")
    server.terminate()
    assert server.wait() == 0 and len(saved()) == 40
    assert all(row["label"] == Path(row["image"]).parent.name for row in rows("labels.csv"))


def test_by_touch_at_820_pixels(start):
    Image.open("new/red/0.png").resize((1600, 100), Image.Resampling.NEAREST).save("new/red/0.png")
    server, open_tab = start()
    person = open_tab(viewport={"width": 820, "height": 1180}, has_touch=True, is_mobile=True)
    page = person.page
    for _ in range(20):
        name = person.name
        person.tap(button := f"#classes button:nth-child({1 + CLASSES.index(person.truth)})")
        if person.name == name:  # a quick second tap on one button counts as a double tap, and is ignored
            person.tap(button)
    boxes = [button.bounding_box() for button in page.locator("#classes button, #actions button").all()]
    assert all(44 <= box["height"] < 70 and box["width"] > 150 for box in boxes)
    assert page.evaluate("document.documentElement.scrollWidth") == 820
    assert page.locator("#classes span").all_text_contents() == CLASSES
    fits = page.eval_on_selector_all("#stage img", "images => images.map(image => getComputedStyle(image).objectFit)")
    assert fits == ["contain"] * 3

    page.tap("#image")
    width = page.wait_for_selector("#zoom[open] img").bounding_box()["width"]
    person.tap("#zoom-in")
    assert page.locator("#zoom-image").bounding_box()["width"] == pytest.approx(2 * width, abs=2)
    person.tap("#zoom-close")

    person.tap("#views button:text('Sure')")
    names = [tile.get_attribute("title") for tile in page.locator(".pick").all()]
    person.tap(".pick")
    person.tap("#accept")
    assert len(names) > 1 and [name in saved() for name in names] == [False] + [True] * (len(names) - 1)
    person.tap("#views button:text('One by one')")
    assert person.name == names[0]
    page.wait_for_selector("#measured:has-text('5 spot checks')")  # the progress follows the image
    assert "last 20 answers" in page.text_content("#advice")
    server.terminate()
    assert server.wait() == 0 and all(row["label"] == Path(row["image"]).parent.name for row in rows("labels.csv"))


def test_a_copy_is_dropped_on_the_audit_s_page(start):
    shutil.copy("new/red/0.png", f"new/red/{MARKUP}.png")
    person = start("audit", "new", "--review")[1]()
    assert person.page.text_content("#accept-text") == "Keep both"
    person.press("ArrowRight", "ArrowRight", "Space", "Enter")
    decisions = {row["image"]: row["decision"] for row in rows("audit-answers.csv")}
    assert decisions == {"new/red/0.png": "keep copy", f"new/red/{MARKUP}.png": "drop"}


def test_the_offline_page_only_shows_and_one_that_took_decisions_is_kept(cli, browser):
    photos(Path("all"), CLASSES[:3], train=3, test=0)
    photo(Path(f"new/{MARKUP}.png"), (250, 250, 250))
    older = '<meta name="generator" content="circles"><button id="save" type="button">Save CSV</button>'
    Path("labels.html").write_text(older)
    assert "never saved" in cli("label", "new", "--data", "all/train", *FAKES).err
    assert Path("labels-earlier-1.html").read_text() == older
    page = browser(Path("labels.html"))
    assert page.locator("script, button, input").count() == 0 and "labels-earlier-1.html" in page.inner_text("ul")
    assert page.inner_text(".name") == f"new/{MARKUP}.png" and MARKUP in page.locator("b").all_inner_texts()
    assert page.evaluate("document.images[0].decode().then(() => document.documentElement.scrollWidth)") <= 380
    cli("label", "new", "--data", "all/train", *FAKES)
    assert len(list(Path().glob("*.html"))) == 2
