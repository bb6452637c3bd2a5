/** Small helpers for the document. */

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
export function byId(id) {
    return document.getElementById(id);
}

/**
 * @param {string} id of a template in index.html
 * @returns {HTMLElement} a new copy of its element
 */
export function fromTemplate(id) {
    return document.importNode(byId(id).content.firstElementChild, true);
}

/**
 * @param {string} tag
 * @param {object} properties
 * @returns {HTMLElement}
 */
export function element(tag, properties) {
    return Object.assign(document.createElement(tag), properties);
}

/**
 * Makes the children of `target` equal to those of `source`, which is used up. Nodes that can stay do, and with them
 * the reader's selection, focus and place in a wide block. Buttons keep their state.
 * @param {Node} target
 * @param {Node} source
 */
export function patchChildren(target, source) {
    const wanted = [...source.childNodes];
    wanted.forEach((node, index) => {
        const old = target.childNodes[index];
        if (!old) {
            target.appendChild(node);
        } else if (old.isEqualNode(node) || (old.nodeName === "BUTTON" && node.nodeName === "BUTTON")) {
            return;
        } else if (old instanceof Text && node instanceof Text) {
            let same = 0;
            while (same < old.length && old.data[same] === node.data[same]) same++;
            old.replaceData(same, old.length - same, node.data.slice(same));
        } else if (old.cloneNode().isEqualNode(node.cloneNode())) {
            patchChildren(old, node);
        } else {
            old.replaceWith(node);
        }
    });
    while (target.childNodes.length > wanted.length) target.lastChild.remove();
}
