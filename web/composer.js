/** The box in which the next message is written. */

import { attachments, onAttachmentsChange, setAttachments } from "./attachments.js";
import { byId } from "./dom.js";
import { showError } from "./error.js";
import { offerFocus, setText, setUpField } from "./field.js";
import { takesImages } from "./models.js";

const draft = byId("draft");
const send = byId("send");
const stop = byId("stop");

/** @returns {void} */
function enableSend() {
    send.disabled = draft.value.trim() === "" && attachments().length === 0;
}

/** @param {boolean} busy whether a reply is being written */
export function setBusy(busy) {
    if (!busy && document.activeElement === stop) focusComposer();
    send.hidden = busy;
    stop.hidden = !busy;
}

/** @returns {void} */
export function focusComposer() {
    offerFocus(draft);
}

/**
 * @param {object} actions
 * @param {(message: import("./chat.js").UserMessage) => Promise<boolean>} actions.send false to give the message back
 * @param {() => void} actions.stop
 */
export function setUpComposer(actions) {
    setUpField(draft);
    draft.addEventListener("input", enableSend);
    onAttachmentsChange(enableSend);
    // The browser may have restored the text, or the user typed, before this ran.
    setText(draft, draft.value);

    byId("composer").addEventListener("submit", async (event) => {
        event.preventDefault();
        if (send.disabled || send.hidden) return;
        if (attachments().length > 0 && !takesImages()) {
            return showError("This model does not take images. Remove them, or choose another model.");
        }
        const message = { role: "user", text: draft.value, images: attachments() };
        setText(draft, "");
        setAttachments([]);
        if (await actions.send(message)) return;
        // More may have been written in the meantime.
        setText(draft, [message.text, draft.value].filter(Boolean).join("\n\n"));
        setAttachments([...message.images, ...attachments()]);
    });

    stop.addEventListener("click", (event) => {
        // Stop takes the place of Send, so it gets the second half of a double click.
        if (event.detail < 2) actions.stop();
    });
    document.addEventListener("keydown", (event) => {
        const taken = event.defaultPrevented || event.isComposing || event.target.closest("dialog");
        if (event.key === "Escape" && !taken) actions.stop();
    });
}
