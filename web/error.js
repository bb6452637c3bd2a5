/** The error above the composer. */

import { byId } from "./dom.js";

/** @param {string} message */
export function showError(message) {
    byId("error").hidden = false;
    byId("error-text").textContent = message;
}

/** @returns {void} */
export function clearError() {
    byId("error").hidden = true;
    byId("error-text").textContent = "";
}

byId("dismiss-error").addEventListener("click", clearError);
