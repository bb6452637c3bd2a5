/**
 * Markdown from a model, as nodes that are safe to show. There are two guards, either of which keeps out markup of the
 * model's own: marked is made to read HTML as text, and only what Markdown can make is copied from its output.
 */

import { element, fromTemplate } from "./dom.js";
import { safeNodes } from "./safe_nodes.js";

const { marked } = window;

/**
 * An image would be a request to a place of the model's choosing.
 * @param {object} token of marked
 */
function imageToLink(token) {
    if (token.type === "link") {
        // Links cannot nest.
        marked.walkTokens(token.tokens, (inner) => {
            if (inner.type === "image") Object.assign(inner, { type: "text", text: inner.text || "image" });
        });
    }
    if (token.type !== "image") return;
    token.type = "link";
    token.tokens = [{ type: "text", text: token.text || "image" }];
}

marked.use({
    breaks: true,
    headerIds: false,
    mangle: false,
    // To marked, undefined means "no match", where false would mean "do as usual".
    tokenizer: { html: () => undefined, tag: () => undefined },
    renderer: { checkbox: (checked) => (checked ? "☑ " : "☐ ") },
    walkTokens: imageToLink,
});

/** @param {HTMLAnchorElement} link which has no address if it had a forbidden one */
function finishLink(link) {
    if (link.hasAttribute("href")) {
        link.target = "_blank";
        link.rel = "noopener noreferrer";
    } else {
        link.replaceWith(...link.childNodes);
    }
}

/**
 * @param {Element} inner
 * @param {Element} outer
 */
function wrap(inner, outer) {
    inner.replaceWith(outer);
    outer.append(inner);
}

/** @param {HTMLPreElement} pre */
function finishCode(pre) {
    const block = fromTemplate("code-block");
    block.querySelector(".language").textContent = pre.querySelector("code")?.className.replace("language-", "");
    wrap(pre, block);
}

/**
 * @param {string} text
 * @returns {DocumentFragment}
 */
export function renderMarkdown(text) {
    let nodes;
    try {
        // marked takes an unfinished code block for one only if its last line has ended.
        const html = marked.parse(`${text.trimEnd()}\n`);
        nodes = safeNodes(html.trimEnd());
    } catch {
        // Thousands of nested quotes overflow the parser's stack.
        nodes = new DocumentFragment();
        nodes.append(element("p", { textContent: text }));
    }
    nodes.querySelectorAll("a").forEach(finishLink);
    nodes.querySelectorAll("pre").forEach(finishCode);
    nodes.querySelectorAll("table").forEach((table) => wrap(table, element("div", { className: "table" })));
    return nodes;
}
