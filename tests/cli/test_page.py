"""The chat page, in Chromium. Where a test needs particular words from the model, it scripts the server's reply."""

import json
import re
import shutil

import pytest
from conftest import skip_unless_in_ci
from playwright.sync_api import expect, sync_playwright

CHAT = "**/v1/chat/completions"
PATIENCE = 30_000  # milliseconds; only a hang takes this long
TIMINGS = {"cache_n": 7, "prompt_n": 20, "prompt_per_second": 250.4, "predicted_n": 3, "predicted_per_second": 12.34}

# A routed response comes all at once. This gives the page one that comes as `feed` is called.
FEED_BY_HAND = """() => {
    window.fetch = async (_, { signal }) => new Response(new ReadableStream({
        start(stream) {
            window.feed = (bytes) => stream.enqueue(new Uint8Array(bytes));
            signal.addEventListener("abort", () => stream.error(signal.reason));
        },
    }));
}"""
HAND_OVER_FILE = """(field, [how, name, type, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], name, { type }));
    const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
    field.dispatchEvent(how === "paste" ? new ClipboardEvent(how, options) : new DragEvent(how, options));
}"""
PAINT_IMAGE = """async (type) => {
    const canvas = new OffscreenCanvas(20, 10);
    canvas.getContext("2d").fillRect(0, 0, 10, 10);
    return [...new Uint8Array(await (await canvas.convertToBlob({ type })).arrayBuffer())];
}"""
TWO_FRAMES = "() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def event(data):
    return f"data: {json.dumps(data, ensure_ascii=False)}\n\n"


def words(text):
    return event({"choices": [{"delta": {"content": text}}]})


def whole_reply(text):
    ending = event({"choices": [{"delta": {}, "finish_reason": "stop"}]}) + event({"choices": [], "timings": TIMINGS})
    return words(text) + ending + "data: [DONE]\n\n"


class Tab:
    """The page, and a record of what it asked for and of all that it must never do."""

    def __init__(self, page, url):
        self.page, self.url = page, url
        self.sent, self.faults, self.expected_statuses = [], [], set()
        self.draft = page.get_by_role("textbox", name="Message", exact=True)
        self.questions = page.locator(".user .text")
        self.replies = page.locator(".reply .markdown")
        self.facts = page.locator(".facts")
        self.error = page.get_by_role("alert")
        self.thumbnails = page.locator("#attachments img")
        page.on("request", self.note_request)
        page.on("console", self.note_console)
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        page.context.route(lambda address: not address.startswith(url + "/"), lambda route: route.abort())

    def note_request(self, request):
        if not request.url.startswith((self.url + "/", "data:")):
            self.faults.append(f"a request for {request.url}")
        if request.method == "POST":
            self.sent.append(request.post_data_json)

    def note_console(self, message):
        """Chromium reports violations of the content security policy here, and every failed request."""
        failure = re.match(r"Failed to load resource: .*?(\d{3}|ERR_\w+)", message.text)
        if message.type in ("error", "warning") and not (failure and failure[1] in self.expected_statuses):
            self.faults.append(message.text)

    def load(self):
        self.page.goto(self.url + "/")
        expect(self.page.get_by_label("Model")).to_be_visible()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def send(self, text):
        self.draft.fill(text)
        self.draft.press("Enter")

    def wait_for_replies(self, count):
        expect(self.page.locator(".reply[aria-busy=false]")).to_have_count(count)
        expect(self.button("Send")).to_be_visible()

    def say(self, text):
        count = self.replies.count()
        self.send(text)
        self.wait_for_replies(count + 1)
        return self.replies.last

    def script(self, body, status=200):
        """The response to the next chat request."""
        if status != 200:
            self.expected_statuses.add(str(status))
        self.page.route(CHAT, lambda route: route.fulfill(status=status, body=body), times=1)

    def hear(self, text):
        self.script(whole_reply(text))
        return self.say("Go on")

    def begin_fed_reply(self, text="Go on"):
        self.page.evaluate(FEED_BY_HAND)
        self.send(text)
        expect(self.button("Stop")).to_be_visible()

    def feed(self, data):
        self.page.evaluate("(bytes) => feed(bytes)", list(data.encode() if isinstance(data, str) else data))

    def settings(self, values):
        self.button("Settings").click()
        for label, value in values.items():
            field = self.page.get_by_label(label)
            field.select_option(value) if label == "Theme" else field.fill(value)
        self.button("Save").click()

    def image(self, kind):
        return bytes(self.page.evaluate(PAINT_IMAGE, f"image/{kind}"))

    def hand_over(self, how, name, kind, data):
        self.draft.evaluate(HAND_OVER_FILE, [how, name, f"image/{kind}", list(data)])

    def last_contents(self):
        return [message["content"] for message in self.sent[-1]["messages"]]

    def clipboard(self):
        return self.page.evaluate("navigator.clipboard.readText()")


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if not program:
        skip_unless_in_ci("the chat page is NOT TESTED: install Chromium, which ./dev test does on Debian")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def new_tab(browser):
    """Every test also checks that the page stayed with its server, and logged no error."""
    tabs = []

    def new(server, **options):
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)
        context.set_default_timeout(PATIENCE)
        tabs.append(Tab(context.new_page(), server.url))
        return tabs[-1]

    yield new
    for tab in tabs:
        tab.page.context.close()
    assert [fault for tab in tabs for fault in tab.faults] == []


@pytest.fixture
def open_tab(serve, new_tab, only):
    def open_(model, tokens=8, **options):
        tab = new_tab(serve(model, *only("abc"), "-n", tokens), **options)
        tab.load()
        return tab

    return open_


@pytest.fixture
def tab(open_tab, chat_model):
    return open_tab(chat_model)


def test_a_conversation_by_keyboard(tab):
    expect(tab.draft).to_be_focused()
    expect(tab.button("Send")).to_be_disabled()
    for keys in ("Enter", "a", "Shift+Enter", "b", "Enter"):
        tab.page.keyboard.press(keys)
    tab.wait_for_replies(1)
    expect(tab.replies).to_have_text(re.compile("^[abc]{8}$"))
    expect(tab.facts).to_contain_text(re.compile(r"Reached the token limit.*8 tokens at [\d.]+ tok/s.*modèle"))
    expect(tab.draft).to_be_focused()
    expect(tab.draft).to_be_empty()

    tab.say("<b>more</b>")
    assert tab.last_contents() == ["a\nb", tab.replies.first.inner_text(), "<b>more</b>"]
    expect(tab.questions.last).to_have_text("<b>more</b>")

    tab.page.keyboard.press("Shift+Tab")
    expect(tab.button("Regenerate")).to_be_focused()
    tab.button("New chat").press("Enter")
    expect(tab.replies).to_have_count(0)
    tab.say("afresh")
    assert tab.last_contents() == ["afresh"]


def test_markdown_speed_and_copying(tab):
    code = 'if (a < b && c) {\n    print("<i>&amp;");\n}'
    text = "# Title\n\n**Bold**, `<x>` & [a link](https://example.invalid/?a=1&b=2)\n\n3. three\n\n- [x] done\n\n"
    text += f"| A | B |\n|--|--:|\n| 1 | 2 |\n\n```cpp\n{code}\n```"
    reply = tab.hear(text)
    shown = {"h1": "Title", "strong": "Bold", "p code": "<x>", "ol[start='3']": "three", "ul": "☑ done"}
    for selector, content in (shown | {"td[align=right]": "2", ".language": "cpp", "pre": code}).items():
        expect(reply.locator(selector)).to_have_text(content)
    expect(reply.get_by_role("link")).to_have_attribute("href", "https://example.invalid/?a=1&b=2")
    expect(tab.facts).to_contain_text("3 tokens at 12.3 tok/s")
    expect(tab.facts).to_contain_text("20 tokens at 250 tok/s+7 cached")

    messages = tab.button("Copy message")
    for button, copied in [(tab.button("Copy code"), code), (messages.last, text), (messages.first, "Go on")]:
        button.click()
        expect(button).to_have_class(re.compile("copied"))
        assert tab.clipboard() == copied

    # As on plain HTTP to another machine.
    tab.page.evaluate("navigator.clipboard.writeText = undefined")
    tab.button("Copy code").click()
    assert tab.clipboard() == code


HOSTILE_HTML = [
    "<script>alert(1)</script>",
    '<img src="/stolen" onerror="alert(1)">',
    "text <code><img src=x onerror=alert(1)//></code> <kbd><svg/onload=alert(1) </kbd>",
    '<iframe src="/stolen"></iframe><link rel="stylesheet" href="/stolen"><style>* { display: none }</style>',
    '<meta http-equiv="refresh" content="0;url=/stolen"><base href="/stolen/">',
    '<form id="composer"><button class="copy">Go</button></form>',
    "<math><mtext><table><mglyph><style><!--</style><img title='--><img src=1 onerror=alert(1)>'>",
    "<!-- a comment --><b>bold</b>",
]
FORBIDDEN_LINKS = ["javascript:alert(1)", "JaVaScRiPt:alert(1)", "java&#115;cript:alert(1)", "data:text/html,x"]
FORBIDDEN_LINKS += ["file:///x", "ftp://example.invalid", "//example.invalid", "/v1/models", "#icons"]


def elements_in(reply):
    """Each kind of element, with the names of its attributes."""
    describe = "(all) => all.map((one) => [one.localName, ...one.getAttributeNames().sort()].join(' '))"
    return set(reply.locator("*").evaluate_all(describe))


def test_html_from_the_model_is_shown_as_text(tab):
    reply = tab.hear("\n\n".join(HOSTILE_HTML))
    assert elements_in(reply) <= {"p", "br"}
    for html in HOSTILE_HTML:
        expect(reply).to_contain_text(html)

    reply = tab.hear('```"><img/src=x/onerror=alert(1)>\n</code></pre><script>alert(1)</script>\n```')
    expect(reply.locator(".language")).to_have_text('"><img/src=x/onerror=alert(1)>')
    expect(reply.locator("img, script")).to_have_count(0)

    expect(tab.hear(">" * 10_000 + " deep")).to_contain_text("deep")


def test_the_sanitizer_holds_without_the_parser(tab):
    tab.page.evaluate("() => { marked.parse = (text) => text; }")
    reply = tab.hear('<p id="draft" hidden data-x>text<img src="x"><script>alert(1)</script><button>Go</button>')
    assert elements_in(reply) == {"p"}
    hostile = [*HOSTILE_HTML, '<form><input name="localName" value="p"><input name="textContent"></form>']
    hostile += ['<p class="copy" align="x" onclick="alert(1)"><a href=" javascript:alert(1)">x</a></p>']
    for html in hostile:
        assert elements_in(tab.hear(f"<h1>Start</h1>{html}")) <= {"h1", "p", "code"}
    assert elements_in(tab.hear('<ol start="3"><li><b>Kept</b></li></ol>')) == {"ol start", "li"}
    # The browser remarks on handlers and styles as it parses them. A dialog or a request would still be a fault.
    tab.faults[:] = [fault for fault in tab.faults if "violates the following Content Security Policy" not in fault]


def test_links_are_limited_and_images_are_links(tab):
    reply = tab.hear(" ".join(f"[text]({address}) ![picture]({address})" for address in FORBIDDEN_LINKS))
    assert elements_in(reply) == {"p"}
    expect(reply).to_have_text("text picture " * len(FORBIDDEN_LINKS))

    text = f"![<b>cat</b>](https://example.invalid/cat.png) ![]({tab.url}/icon.svg) <me@example.invalid> "
    reply = tab.hear(text + '[x](http://example.invalid/"onclick="alert(1))')
    assert elements_in(reply) == {"p", "a href rel target"}
    expect(reply.locator("a[rel='noopener noreferrer']")).to_have_text(
        ["<b>cat</b>", "image", "me@example.invalid", "x"]
    )
    link = tab.hear("[![badge](https://example.invalid/badge.svg)](https://example.invalid/page)").locator("a")
    expect(link).to_have_text("badge")
    expect(link).to_have_attribute("href", "https://example.invalid/page")


def test_a_reply_is_shown_as_it_comes(tab):
    tab.begin_fed_reply()
    data = (": keep-alive\n\n" + words("Café **au")).encode()
    inside_a_letter = data.index("é".encode()) + 1
    tab.feed(data[:inside_a_letter])
    tab.feed(data[inside_a_letter:])
    expect(tab.replies).to_have_text("Café **au")
    tab.feed(words(" lait**\n\n```sh\necho one"))
    expect(tab.replies.locator("strong")).to_have_text("au lait")
    expect(tab.replies.locator("pre")).to_have_text("echo one")

    tab.replies.locator("strong").select_text()
    tab.feed(words(" two\n```\n\nEnd"))
    expect(tab.replies).to_contain_text("End")
    assert tab.page.evaluate("getSelection().toString()") == "au lait"
    expect(tab.button("Edit")).to_be_disabled()
    tab.send("too soon")
    expect(tab.draft).to_have_value("too soon")


def test_reasoning_is_folded_and_not_sent_back(tab):
    thought = event({"choices": [{"delta": {"reasoning_content": "<b>Hm</b>, well."}}]})
    tab.page.route(
        CHAT, lambda route: route.fulfill(body=thought + whole_reply("Yes."), content_type="text/event-stream")
    )
    tab.send("Is it?")
    tab.wait_for_replies(1)
    reasoning = tab.page.get_by_text("<b>Hm</b>, well.")
    expect(tab.replies).to_have_text("Yes.")
    expect(reasoning).to_be_hidden()
    tab.page.get_by_text("Reasoning", exact=True).click()
    expect(reasoning).to_be_visible()
    tab.send("Sure?")
    tab.wait_for_replies(2)
    assert tab.sent[-1]["messages"][1] == {"role": "assistant", "content": "Yes."}


def test_the_view_follows_a_reply_until_the_reader_scrolls_away(tab):
    scroller = tab.page.get_by_role("region", name="Conversation")

    def grow(last):
        tab.feed(words("line\n\n" * 40 + last + "\n\n"))
        expect(tab.replies).to_contain_text(last)
        tab.page.evaluate(TWO_FRAMES)
        return tab.page.get_by_text(last)

    tab.begin_fed_reply()
    expect(grow("first")).to_be_in_viewport()
    place = scroller.evaluate("(view) => { view.scrollTop -= 10; return view.scrollTop; }")
    expect(grow("second")).not_to_be_in_viewport()
    assert scroller.evaluate("(view) => view.scrollTop") == place
    tab.button("Go to the end").click()
    expect(grow("third")).to_be_in_viewport()


def test_stop_keeps_what_has_come_and_ends_the_request(open_tab, chat_model):
    tab = open_tab(chat_model, tokens=900_000)
    for turn, stop in enumerate([tab.button("Stop").click, lambda: tab.page.keyboard.press("Escape")]):
        tab.send("Go on")
        expect(tab.replies.nth(turn)).to_contain_text("a")
        with tab.page.expect_event("requestfailed"):
            stop()
        expect(tab.facts.nth(turn)).to_contain_text("Stopped")
        expect(tab.draft).to_be_focused()
    assert tab.last_contents() == ["Go on", tab.replies.first.inner_text(), "Go on"]

    tab.send("Go on")
    expect(tab.replies.nth(2)).to_contain_text("a")
    with tab.page.expect_event("requestfailed"):
        tab.button("New chat").click()
    tab.settings({"Most tokens": "2"})
    expect(tab.draft).to_be_empty()
    expect(tab.say("afresh")).to_have_text(re.compile("^[abc]{2}$"))


def test_a_message_that_is_stopped_before_its_reply_is_given_back(tab):
    tab.begin_fed_reply("one")
    tab.draft.fill("two")
    tab.button("Stop").click()
    expect(tab.draft).to_have_value("one\n\ntwo")
    expect(tab.questions).to_have_count(0)
    expect(tab.error).to_have_count(0)


def test_edit_and_regenerate(tab):
    tab.hear("First")
    tab.hear("Second")
    tab.button("Regenerate").click()
    expect(tab.replies).to_have_text(["First", re.compile("^[abc]{8}$")])
    assert tab.last_contents() == ["Go on", "First", "Go on"]

    editor = tab.page.get_by_role("textbox", name="Edited message")
    tab.button("Edit").first.click()
    editor.fill("never mind")
    editor.press("Escape")
    expect(tab.button("Edit").first).to_be_focused()
    tab.page.keyboard.press("Enter")
    expect(editor).to_have_value("Go on")
    editor.fill("Changed")
    editor.press("Enter")
    expect(tab.questions).to_have_text(["Changed"])
    expect(tab.replies).to_have_text([re.compile("^[abc]{8}$")])
    assert tab.last_contents() == ["Changed"]


def test_errors_lose_nothing(tab):
    refusal = {"error": {"message": "<b>too long</b>; shorten it"}}
    failures = [
        (json.dumps(refusal), 400, "<b>too long</b>; shorten it"),
        ("<html>Bad Gateway", 502, "status 502"),
        (event(refusal), 200, "shorten it"),
        ("", 200, "connection was lost"),
    ]
    for body, status, shown in failures:
        tab.script(body, status)
        tab.send("my words")
        expect(tab.error).to_contain_text(shown)
        expect(tab.draft).to_have_value("my words")
        expect(tab.questions).to_have_count(0)

    tab.expected_statuses.add("ERR_CONNECTION_REFUSED")
    tab.page.route(CHAT, lambda route: route.abort("connectionrefused"), times=1)
    tab.button("Send").click()
    expect(tab.error).to_contain_text("cannot be reached")

    tab.script(words("Half a") + event(refusal))
    expect(tab.say("my words")).to_have_text("Half a")
    expect(tab.facts).to_contain_text("Cut short")
    tab.button("Dismiss").click()
    expect(tab.error).to_have_count(0)

    tab.script(json.dumps(refusal), 400)
    tab.button("Regenerate").click()
    expect(tab.error).to_be_visible()
    expect(tab.replies).to_have_text(["Half a"])

    tab.script("", 503)
    tab.button("Edit").click()
    tab.page.get_by_label("Edited message").fill("other words")
    tab.button("Send again").click()
    expect(tab.error).to_contain_text("503")
    expect(tab.page.get_by_label("Edited message")).to_have_value("other words")
    expect(tab.replies).to_have_text(["Half a"])


def test_settings_are_sent_and_remembered(tab):
    tab.say("Hi")
    assert sorted(tab.sent[-1]) == ["messages", "model", "stream", "stream_options"]

    tab.settings({"System prompt": "Be brief", "Temperature": "0", "Most tokens": "3"})
    tab.load()
    expect(tab.say("Hi")).to_have_text(re.compile("^[abc]{3}$"))
    assert tab.sent[-1]["messages"][0] == {"role": "system", "content": "Be brief"}
    assert tab.sent[-1]["temperature"] == 0

    tab.settings({"Most tokens": "0"})
    expect(tab.page.get_by_role("dialog")).to_be_visible()
    tab.button("Cancel").click()
    tab.say("Hi")
    assert tab.sent[-1]["max_tokens"] == 3


def test_light_and_dark(tab):
    def is_dark():
        colour = tab.page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    assert not is_dark()
    tab.page.emulate_media(color_scheme="dark")
    assert is_dark()
    tab.settings({"Theme": "Light"})
    tab.load()
    assert not is_dark()


def test_images_by_button_paste_and_drop(open_tab, vision_model):
    tab = open_tab(vision_model)
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Attach images").click()
    chooser.value.set_files([{"name": n, "mimeType": "image/png", "buffer": tab.image("png")} for n in ("a", "b")])
    tab.button("Remove b").click()
    tab.hand_over("paste", "c", "jpeg", tab.image("jpeg"))
    expect(tab.thumbnails).to_have_count(2)
    tab.hand_over("drop", "d", "webp", tab.image("webp"))
    expect(tab.thumbnails).to_have_count(3)
    for name, kind in [("moving.gif", "gif"), ("broken.png", "png")]:
        tab.hand_over("drop", name, kind, b"GIF")
        expect(tab.error).to_contain_text(f"{name} is not a JPEG, PNG or WebP image")

    tab.script("", 503)
    tab.send("What are these?")
    expect(tab.error).to_contain_text("503")
    expect(tab.thumbnails).to_have_count(3)

    expect(tab.say("What are these?")).to_have_text(re.compile("^[abc]{8}$"))
    [[*images, text]] = tab.last_contents()
    kinds = [part["image_url"]["url"].split(";")[0] for part in images]
    assert kinds == ["data:image/png", "data:image/jpeg", "data:image/webp"]
    assert text == {"type": "text", "text": "What are these?"}
    expect(tab.page.locator(".user img")).to_have_count(3)
    expect(tab.thumbnails).to_have_count(0)


def test_the_choice_of_model(serve, new_tab, chat_model):
    tab = new_tab(serve(chat_model))
    models = [
        {"id": "<i>reads</i>", "capabilities": ["completion"], "loaded": False},
        {"id": "sees", "capabilities": ["completion", "vision"], "loaded": True},
    ]
    tab.page.route("**/v1/models", lambda route: route.fulfill(json={"data": models}))
    tab.load()
    choice = tab.page.get_by_label("Model")
    expect(choice).to_have_value("sees")
    tab.hand_over("drop", "a", "png", tab.image("png"))
    expect(tab.thumbnails).to_have_count(1)
    tab.hear("A cat")
    tab.hand_over("drop", "b", "png", tab.image("png"))
    expect(tab.thumbnails).to_have_count(1)

    choice.select_option("<i>reads</i>")
    expect(tab.button("Attach images")).to_be_hidden()
    expect(tab.page.get_by_text("gets only the text")).to_be_visible()
    tab.send("And this?")
    expect(tab.error).to_contain_text("Remove them")
    tab.button("Remove b").click()
    tab.hear("Nothing")
    assert [request["model"] for request in tab.sent] == ["sees", "<i>reads</i>"]
    assert tab.last_contents() == ["Go on", "A cat", "Go on"]

    tab.load()
    expect(choice).to_have_value("<i>reads</i>")
    tab.hand_over("paste", "c", "png", tab.image("png"))
    expect(tab.error).to_have_text("This model does not take images.")


def test_the_api_key_is_asked_for(serve, new_tab, chat_model, only):
    tab = new_tab(serve(chat_model, *only("a"), "-n", 3, "--api-key", "sesame"))
    tab.expected_statuses.add("401")
    tab.page.goto(tab.url + "/")
    tab.button("Cancel").click()
    expect(tab.error).to_be_visible()

    tab.send("Hi")
    key = tab.page.get_by_label("API key")
    key.fill("barley")
    key.press("Enter")
    expect(tab.error).to_have_text("The server did not accept that key.")
    key.fill("sesame")
    key.press("Enter")
    expect(tab.replies).to_have_text("aaa")
    tab.load()
    expect(tab.say("Hi")).to_have_text("aaa")


def test_nothing_is_wider_than_a_phone(open_tab, chat_model):
    tab = open_tab(chat_model, viewport={"width": 320, "height": 600}, is_mobile=True, has_touch=True)
    long = "w" * 200
    tab.script(whole_reply(f"{long}\n\n```\n{long}\n```\n\n|{long}|b|\n|-|-|\n|1|2|"))
    tab.send(long)
    expect(tab.draft).to_have_value(long + "\n")
    tab.button("Send").tap()
    tab.wait_for_replies(1)
    for selector in ("html", "#scroller"):
        assert tab.page.locator(selector).evaluate("(box) => box.scrollWidth") <= 320
    for name in ("Send", "New chat", "Settings", "Regenerate"):
        expect(tab.button(name)).to_be_in_viewport(ratio=1)
