/** What copy buttons do. */

import { element } from "./dom.js";

const CONFIRMATION_MS = 1500;

/**
 * The way that is left on plain HTTP to another machine, where there is no navigator.clipboard.
 * @param {string} text
 * @returns {boolean} whether it worked
 */
function copyBySelecting(text) {
    const focused = document.activeElement;
    const field = element("textarea", { value: text, readOnly: true });
    document.body.append(field);
    field.select();
    const copied = document.execCommand("copy");
    field.remove();
    focused?.focus({ preventScroll: true });
    return copied;
}

/**
 * @param {string} text
 * @param {HTMLButtonElement} button which shows a tick for a moment
 */
export async function copy(text, button) {
    try {
        await navigator.clipboard.writeText(text);
    } catch {
        if (!copyBySelecting(text)) return;
    }
    button.classList.add("copied");
    setTimeout(() => button.classList.remove("copied"), CONFIRMATION_MS);
}
