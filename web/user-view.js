/** A message of the user's in the transcript, with its editor. */

import { copy } from "./clipboard.js";
import { element, fromTemplate } from "./dom.js";
import { setText, setUpField } from "./field.js";
import { holdPlace } from "./scroll.js";

/**
 * The editor stays open when it is submitted. The view then leaves the transcript, and comes back with the edited text
 * if the turn is undone.
 * @param {import("./chat.js").UserMessage} message
 * @param {(text: string) => void} edit
 * @returns {import("./transcript.js").View}
 */
export function userView(message, edit) {
    const root = fromTemplate("user-message");
    const editor = root.querySelector(".editor");
    const field = editor.querySelector("textarea");
    const editButton = root.querySelector(".edit");

    root.querySelector(".text").textContent = message.text;
    for (const { name, url } of message.images) {
        root.querySelector(".images").append(element("img", { src: url, alt: name }));
    }
    root.querySelector(".copy").addEventListener("click", (event) => copy(message.text, event.currentTarget));

    const cancel = () => {
        editor.hidden = true;
        editButton.focus();
    };
    setUpField(field);
    editButton.addEventListener("click", () => {
        holdPlace();
        editor.hidden = false;
        setText(field, message.text);
        field.focus();
    });
    editor.querySelector(".cancel").addEventListener("click", cancel);
    editor.addEventListener("keydown", (event) => {
        if (event.key !== "Escape" || event.isComposing) return;
        event.preventDefault();
        cancel();
    });
    editor.addEventListener("submit", (event) => {
        event.preventDefault();
        if (field.value.trim() !== "" || message.images.length > 0) edit(field.value);
    });
    return { root };
}
