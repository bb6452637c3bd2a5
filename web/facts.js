/** The line under a reply: why it ended, how fast it came, and from which model. */

import { element } from "./dom.js";

const ENDINGS = { stopped: "Stopped", failed: "Cut short by an error", length: "Reached the token limit" };

/**
 * @param {number} count
 * @returns {string}
 */
function tokens(count) {
    return `${count} ${count === 1 ? "token" : "tokens"}`;
}

/**
 * @param {number} count
 * @param {number | null} perSecond
 * @returns {string}
 */
function speed(count, perSecond) {
    if (!(perSecond > 0)) return tokens(count);
    return `${tokens(count)} at ${perSecond.toFixed(perSecond < 1 ? 2 : perSecond < 100 ? 1 : 0)} tok/s`;
}

/**
 * @param {import("./chat.js").Reply} reply one that has ended
 * @returns {HTMLElement[]}
 */
export function factsOf({ ending, text, timings, model }) {
    const facts = { ending: ENDINGS[ending] ?? (text.trim() === "" ? "The reply is empty" : "") };
    if (timings) {
        facts.speed = speed(timings.predicted_n, timings.predicted_per_second);
        facts.prompt = `prompt: ${speed(timings.prompt_n, timings.prompt_per_second)}`;
        facts.cached = timings.cache_n > 0 ? `+${timings.cache_n} cached` : "";
    }
    facts.model = model;
    return Object.entries(facts)
        .filter(([, fact]) => fact)
        .map(([className, textContent]) => element("span", { className, textContent }));
}
