/** The fields that messages are written in. Each is inside a `.growing` element, and that inside a form. */

const touchOnly = matchMedia("(pointer: coarse)");

/**
 * @param {HTMLTextAreaElement} field
 * @param {string} text
 */
export function setText(field, text) {
    field.value = text;
    field.dispatchEvent(new Event("input"));
}

/**
 * Makes the field grow with its text, and Enter submit it. A keyboard on a screen has no Shift+Enter, so there Enter
 * stays a new line.
 * @param {HTMLTextAreaElement} field
 */
export function setUpField(field) {
    field.addEventListener("input", () => {
        field.parentElement.dataset.text = field.value;
    });
    field.addEventListener("keydown", (event) => {
        // Safari ends a composition before the Enter that confirms it, which only this key code gives away.
        const composing = event.isComposing || event.keyCode === 229;
        if (event.key !== "Enter" || event.shiftKey || composing || touchOnly.matches) return;
        event.preventDefault();
        field.form.requestSubmit();
    });
}

/**
 * Does nothing where focus would bring up a keyboard over the reply.
 * @param {HTMLTextAreaElement} field
 */
export function offerFocus(field) {
    if (!touchOnly.matches) field.focus();
}
