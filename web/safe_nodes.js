/**
 * HTML that is not trusted, as nodes. It is parsed where nothing runs or loads. None of those nodes is shown, or written
 * out to be parsed again: new ones are made, of the kinds that are listed here.
 *
 * DOMPurify does this job, but the build in Debian 12's main archive throws on every call.
 */

const TAGS = new Set(
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(" "),
);

/** With the values that each may have. */
const ATTRIBUTES = new Map([
    ["align", /^(left|center|right)$/],
    ["class", /^language-\S*$/],
    ["href", /^(https?:\/\/|mailto:)/i],
    ["start", /^\d+$/],
    ["title", /^/],
]);

/**
 * Any other element leaves only its text.
 * @param {Node} node
 * @returns {Node}
 */
function copy(node) {
    if (node instanceof Comment) return new Text();
    if (!TAGS.has(node.localName)) return new Text(node.textContent);
    const made = document.createElement(node.localName);
    for (const { name, value } of node.attributes) {
        if (ATTRIBUTES.get(name)?.test(value)) made.setAttribute(name, value);
    }
    for (const child of node.childNodes) made.append(copy(child));
    return made;
}

/**
 * @param {string} html
 * @returns {DocumentFragment}
 */
export function safeNodes(html) {
    const inert = document.createElement("template");
    inert.innerHTML = html;
    const nodes = new DocumentFragment();
    for (const node of inert.content.childNodes) nodes.append(copy(node));
    return nodes;
}
