/** The API key, and the dialog that asks for it. */

import { byId } from "./dom.js";
import { recall, remember } from "./storage.js";

const dialog = byId("key-dialog");
let key = recall("key", "sessionStorage");

/** @returns {Record<string, string>} the header that carries the key, if there is one */
export function authorization() {
    return key ? { Authorization: `Bearer ${key}` } : {};
}

/**
 * For when the server has refused the present key, or the lack of one.
 * @returns {Promise<boolean>} whether the user gave another
 */
export function askForKey() {
    byId("key-refused").hidden = !key;
    byId("key").value = "";
    dialog.returnValue = "";
    dialog.showModal();
    return new Promise((resolve) => {
        dialog.addEventListener("close", () => resolve(dialog.returnValue === "given"), { once: true });
    });
}

byId("cancel-key").addEventListener("click", () => dialog.close());
byId("key-form").addEventListener("submit", (event) => {
    event.preventDefault();
    key = byId("key").value.trim();
    remember("key", key, "sessionStorage");
    dialog.close("given");
});
