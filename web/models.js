/** The choice of model. */

import { listModels } from "./api.js";
import { byId } from "./dom.js";
import { recall, remember } from "./storage.js";

const select = byId("model");

/** @type {import("./api.js").Model[]} */
let models = [];

/** @type {Promise<void> | null} */
let loading = null;

/** @returns {Promise<void>} */
async function fillList() {
    models = await listModels();
    if (models.length === 0) throw new Error("The server has no models.");
    const first = models.find(({ id }) => id === recall("model")) ?? models.find(({ loaded }) => loaded) ?? models[0];
    select.replaceChildren(...models.map(({ id }) => new Option(id, id)));
    select.value = first.id;
    select.dispatchEvent(new Event("change"));
}

/**
 * Fetches the list once, or again if that failed.
 * @returns {Promise<void>}
 */
export function loadModels() {
    loading ??= fillList().catch((error) => {
        loading = null;
        throw error;
    });
    return loading;
}

/** @returns {string} empty until the list has come */
export function chosenModel() {
    return select.value;
}

/** @returns {boolean} */
export function takesImages() {
    return models[select.selectedIndex]?.capabilities?.includes("vision") ?? false;
}

/** @param {() => void} listener */
export function onModelChange(listener) {
    select.addEventListener("change", listener);
}

select.addEventListener("input", () => remember("model", select.value));
