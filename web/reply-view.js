/** A model's reply in the transcript. */

import { copy } from "./clipboard.js";
import { fromTemplate, patchChildren } from "./dom.js";
import { factsOf } from "./facts.js";
import { renderMarkdown } from "./markdown.js";

// The browser often shares its processor with the model, so a long reply is drawn less often.
const LEAST_PAUSE_MS = 40;
const PAUSE_PER_DRAWING_TIME = 10;

/**
 * Only new text is added, so that a selection in it lasts.
 * @param {HTMLDetailsElement} details
 * @param {import("./chat.js").Reply} reply
 * @returns {void}
 */
function drawReasoning(details, reply) {
    details.hidden = reply.reasoning === "";
    const isThinking = reply.ending === undefined && reply.text === "";
    details.querySelector("summary").textContent = isThinking ? "Thinking…" : "Reasoning";
    const paragraph = details.querySelector("p");
    const added = reply.reasoning.slice(paragraph.textContent.length);
    if (added) paragraph.append(added);
}

/**
 * @param {import("./chat.js").Reply} reply
 * @param {() => void} regenerate
 * @returns {import("./transcript.js").View}
 */
export function replyView(reply, regenerate) {
    const root = fromTemplate("reply");
    const body = root.querySelector(".markdown");
    const reasoning = root.querySelector(".reasoning");
    let timer = null;
    let nextDrawing = 0;
    let finished = false;

    const draw = () => {
        clearTimeout(timer);
        timer = null;
        const start = performance.now();
        drawReasoning(reasoning, reply);
        patchChildren(body, renderMarkdown(reply.text));
        const end = performance.now();
        nextDrawing = end + Math.max(LEAST_PAUSE_MS, (end - start) * PAUSE_PER_DRAWING_TIME);
    };
    const update = () => {
        if (finished) return;
        finished = reply.ending !== undefined;
        root.setAttribute("aria-busy", !finished);
        if (finished) {
            draw();
            root.querySelector(".facts").append(...factsOf(reply));
        } else {
            timer ??= setTimeout(draw, nextDrawing - performance.now());
        }
    };

    root.querySelector(".regenerate").addEventListener("click", regenerate);
    root.addEventListener("click", (event) => {
        const button = event.target.closest("button.copy");
        if (!button) return;
        // Without its last line break, a command that is pasted into a terminal does not run at once.
        const code = button.closest(".code")?.querySelector("pre").textContent.replace(/\n$/, "");
        copy(code ?? reply.text, button);
    });
    return { root, update };
}
