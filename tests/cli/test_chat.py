"""The interactive chat, on a pseudo-terminal."""

import contextlib
import fcntl
import json
import os
import re
import select
import termios

import pytest

CTRL_C, CTRL_D, UP, LEFT = "\x03", "\x04", "\x1b[A", "\x1b[D"
PASTE_MODE = re.compile(rb"\x1b\[\?2004[hl]")
PATIENCE = 60  # seconds; only a hang takes this long


class Chat:
    def __init__(self, quern, arguments, stats):
        self.stats = stats
        self.terminal, own_end = os.openpty()
        quern.environment["TERM"] = "xterm"
        self.process = quern.start(
            *arguments,
            "--stats",
            stats,
            stdin=own_end,
            stdout=own_end,
            stderr=own_end,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(own_end)
        self.banner = self.prompt()

    def read_until(self, text):
        seen = b""
        while text.encode() not in seen:
            assert select.select([self.terminal], [], [], PATIENCE)[0], f"no {text!r} after {seen[-200:]!r}"
            seen = PASTE_MODE.sub(b"", seen + os.read(self.terminal, 4096))
        return seen.decode()

    def prompt(self, mark="> "):
        """Reads up to the next prompt, and waits for the editor to take the keyboard."""
        seen = self.read_until("\n" + mark)
        while termios.tcgetattr(self.terminal)[3] & termios.ICANON:
            os.sched_yield()
        return seen

    def type(self, keys):
        os.write(self.terminal, keys.encode())

    def say(self, keys):
        self.type(keys + "\r")
        return self.prompt()

    def leave(self, keys=CTRL_D):
        self.type(keys)
        with contextlib.suppress(OSError):  # which is how a terminal ends
            self.read_until("\0")
        assert self.process.wait(PATIENCE) == 0
        return json.loads(self.stats.read_text())


@pytest.fixture
def start(quern, chat_model, tmp_path, only):
    chats = []

    def start_chat(*flags, model=chat_model):
        chats.append(Chat(quern, ["run", model, *only("x"), *flags], tmp_path / "stats.json"))
        return chats[-1]

    yield start_chat
    for chat in chats:
        chat.process.kill()
        chat.process.wait()
        os.close(chat.terminal)


def test_start_up_is_brief_and_a_turn_computes_only_its_new_tokens(start):
    chat = start("-n", 5)
    assert chat.banner.count("\n") <= 3
    assert "xxxxx" in chat.say("hello")
    chat.say("more")
    stats = chat.leave()
    first = 4 + len("hello")
    assert stats["generated_tokens"] == 10
    assert stats["prompt_tokens"] == first + (first + 5 + 4 + len("more"))
    assert stats["cached_tokens"] == first + 4  # the reply's last token had not been fed in


def test_the_history_drops_the_oldest_of_too_many_messages(start, tmp_path):
    file = tmp_path / ".local/state/quern/history"
    file.parent.mkdir(parents=True)
    messages = [f"m{index}" for index in range(1000)]
    file.write_text("\n".join(["_HiStOrY_V2_", *messages, ""]))
    start("-n", 1).say("new")
    assert file.read_text().split()[1:] == [*messages[1:], "new"]


def test_editing_and_history_across_chats(start):
    chat = start("-n", 1)
    chat.say(f"aé{LEFT}b")
    assert chat.leave()["prompt_tokens"] == 4 + len("abé".encode())
    chat = start("-n", 1)
    assert "abé" in chat.say(UP)
    assert chat.leave("/bye\r")["prompt_tokens"] == 4 + len("abé".encode())


def test_a_backslash_or_a_paste_makes_one_message_of_several_lines(start):
    chat = start("-n", 1)
    chat.type("ab\\\r")
    chat.prompt(". ")
    chat.say("\x1b[200~cd\r\té\x1b[201~f")
    stats = chat.leave()
    assert (stats["prompt_tokens"], stats["generated_tokens"]) == (4 + len("ab\ncd\n\téf".encode()), 1)


def test_lines_typed_ahead_are_separate_messages(start):
    assert start("-n", 1).leave("one\rtwo\r /bye \r")["generated_tokens"] == 2


def test_ctrl_c_stops_the_reply_or_the_line_and_the_chat_goes_on(start):
    chat = start()
    chat.type("go\r")
    chat.read_until("xxx")
    chat.type(CTRL_C)
    chat.prompt()
    chat.type("abandoned")
    chat.read_until("abandoned")
    chat.type(CTRL_C)
    chat.prompt()
    assert "/clear" in chat.say("/help")
    assert chat.leave()["prompt_tokens"] == 4 + len("go")


def test_an_overlong_message_is_refused_and_clear_makes_room(start):
    chat = start("-n", 2, "-c", 20)
    chat.say("0123456789")
    assert "the context holds 20" in chat.say("0123456789")
    chat.say("/clear")
    assert "xx" in chat.say("0123456789")
    assert chat.leave()["generated_tokens"] == 4


def test_an_image_joins_a_later_turn_and_stays(start, vision_model, tiny, tmp_path):
    (tmp_path / "my cat's.png").write_bytes((tiny / "mllama" / "image0.png").read_bytes())
    chat = start("-n", 1, model=vision_model)
    chat.say("a")
    assert "type /image FILE" in chat.say("/image")
    assert "none.png" in chat.say("/image none.png")
    assert "audio encoder" in chat.say("/audio a.wav")
    assert "Image 1 " in chat.say("/image ~/my cat's.png")
    assert "Image 2 " in chat.say(f"/image '{tmp_path}/my cat'\\''s.png' ")
    chat.say("b")
    chat.say("c")
    stats = chat.leave()
    first = 5
    second = first + 6 + 2
    assert stats["prompt_tokens"] == first + second + (second + 6)
    assert stats["cached_tokens"] == first + second


def test_clear_forgets_images(start, vision_model, tiny):
    chat = start("-n", 1, "--image", tiny / "mllama" / "image0.png", model=vision_model)
    chat.say("/clear")
    chat.say("a")
    assert chat.leave()["prompt_tokens"] == 5


def test_ctrl_c_is_not_lost_among_other_keys(start):
    chat = start("-n", 1)
    for _ in range(20):
        chat.type("abandoned" * 5 + LEFT + CTRL_C)
        chat.prompt()
    assert chat.leave()["generated_tokens"] == 0


def test_an_image_that_fails_its_message_does_not_fail_the_next(start, vision_model, tiny):
    blind = ["--chat-template", "{{ messages[-1].role }}"]
    chat = start("-n", 1, "--image", tiny / "mllama" / "image0.png", *blind, model=vision_model)
    assert "images were dropped" in chat.say("a")
    chat.say("b")
    assert chat.leave()["generated_tokens"] == 1


def test_a_message_that_gets_no_reply_is_taken_back_with_its_image(start, vision_model, tiny):
    chat = start("-n", 0, "--image", tiny / "mllama" / "image0.png", model=vision_model)
    chat.say("a")
    chat.say("a")
    assert chat.leave()["prompt_tokens"] == 6 + 5
