/** The settings, and their dialog. */

import { byId } from "./dom.js";
import { recall, remember } from "./storage.js";

const dialog = byId("settings-dialog");
const form = byId("settings");
const fields = [...form.querySelectorAll("[name]")];

/** The saved text of each field, by its name. */
const saved = Object.fromEntries(fields.map(({ name }) => [name, recall(name)]));

/** @returns {{system?: string, temperature?: number, maxTokens?: number}} undefined for each that is blank */
export function settings() {
    const number = (text) => (text === "" ? undefined : Number(text));
    return {
        system: saved.system.trim() || undefined,
        temperature: number(saved.temperature),
        maxTokens: number(saved.maxTokens),
    };
}

/** @returns {void} */
function applyTheme() {
    document.documentElement.dataset.theme = saved.theme;
}

byId("open-settings").addEventListener("click", () => {
    for (const field of fields) field.value = saved[field.name];
    dialog.showModal();
});
byId("cancel-settings").addEventListener("click", () => dialog.close());
form.addEventListener("submit", (event) => {
    event.preventDefault();
    for (const { name, value } of fields) {
        saved[name] = value;
        remember(name, value);
    }
    applyTheme();
    dialog.close();
});
applyTheme();
