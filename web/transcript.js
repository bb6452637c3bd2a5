/** Keeps the list of messages on the page in step with the conversation. */

import { byId } from "./dom.js";
import { replyView } from "./reply-view.js";
import { userView } from "./user-view.js";

/** @typedef {{root: HTMLElement, update?: () => void}} View */

const list = byId("transcript");

/** @type {WeakMap<import("./chat.js").Message, View>} */
const views = new WeakMap();

/**
 * @param {import("./chat.js").Message} message
 * @param {import("./chat.js").Chat} chat
 * @returns {View}
 */
function viewOf(message, chat) {
    if (!views.has(message)) {
        const view = message.role === "user"
            ? userView(message, (text) => chat.edit(message, text))
            : replyView(message, () => chat.regenerate());
        views.set(message, view);
    }
    return views.get(message);
}

/** @param {import("./chat.js").Chat} chat */
export function showChat(chat) {
    const wanted = chat.messages.map((message) => viewOf(message, chat));
    let kept = 0;
    while (kept < wanted.length && list.children[kept] === wanted[kept].root) kept++;
    while (list.children.length > kept) list.lastElementChild.remove();
    list.append(...wanted.slice(kept).map(({ root }) => root));
    for (const view of wanted) view.update?.();
    for (const button of list.querySelectorAll(".when-idle")) button.disabled = chat.busy;
}

/** @param {import("./chat.js").Reply} reply */
export function showGrowth(reply) {
    views.get(reply).update();
}
