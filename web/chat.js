/** The conversation, and the requests that continue it. */

import { streamChat } from "./api.js";
import { chosenModel, loadModels, takesImages } from "./models.js";
import { settings } from "./settings.js";

/**
 * @typedef {{role: "user", text: string, images: import("./attachments.js").Attachment[]}} UserMessage
 *
 * @typedef {object} Reply
 * @property {"assistant"} role
 * @property {string} text
 * @property {string} reasoning which is not sent back
 * @property {string} [model]
 * @property {string} [ending] the server's finish reason, "stopped" or "failed"; absent while it is being written
 * @property {object} [timings] as the server gave them
 *
 * @typedef {UserMessage | Reply} Message
 */

/**
 * @param {Message} message
 * @returns {object} its form in a request to the chosen model
 */
function toProtocol({ role, text, images = [] }) {
    if (images.length === 0 || !takesImages()) return { role, content: text };
    const parts = images.map(({ url }) => ({ type: "image_url", image_url: { url } }));
    return { role, content: text ? [...parts, { type: "text", text }] : parts };
}

/**
 * @param {Message[]} history
 * @returns {object}
 */
function requestFor(history) {
    const { system, temperature, maxTokens } = settings();
    const messages = history.map(toProtocol);
    if (system) messages.unshift({ role: "system", content: system });
    return { model: chosenModel(), messages, temperature, max_tokens: maxTokens };
}

/**
 * Messages alternate, from one of the user's to a reply, as many chat templates demand. So a turn that is stopped or
 * fails before any text has come is undone, and the method that began it resolves to false.
 */
export class Chat {
    /** @type {Message[]} */
    messages = [];

    /** @type {AbortController | null} */
    #running = null;
    #listener;

    /**
     * @param {object} listener
     * @param {() => void} listener.began a turn
     * @param {() => void} listener.changed the list of messages, or `busy`
     * @param {(reply: Reply) => void} listener.grew
     * @param {(error: Error) => void} listener.failed
     */
    constructor(listener) {
        this.#listener = listener;
    }

    /** @returns {boolean} */
    get busy() {
        return this.#running !== null;
    }

    /**
     * @param {UserMessage} message
     * @returns {Promise<boolean>}
     */
    send(message) {
        return this.#answer([...this.messages, message]);
    }

    /**
     * Drops all that followed the message.
     * @param {UserMessage} message
     * @param {string} text
     * @returns {Promise<boolean>}
     */
    edit(message, text) {
        return this.#answer([...this.messages.slice(0, this.messages.indexOf(message)), { ...message, text }]);
    }

    /** @returns {Promise<boolean>} */
    regenerate() {
        return this.#answer(this.messages.slice(0, -1));
    }

    /** @returns {void} */
    stop() {
        this.#running?.abort();
    }

    /** @returns {void} */
    clear() {
        this.stop();
        this.#running = null;
        this.messages = [];
        this.#listener.changed();
    }

    /**
     * @param {Message[]} history
     * @returns {Promise<boolean>}
     */
    async #answer(history) {
        if (this.busy) return false;
        const before = this.messages;
        const reply = { role: "assistant", text: "", reasoning: "" };
        const running = new AbortController();
        this.#running = running;
        this.messages = [...history, reply];
        this.#listener.changed();
        this.#listener.began();

        let undone = false;
        try {
            reply.ending = await this.#receive(history, reply, running.signal);
        } catch (error) {
            reply.ending = running.signal.aborted ? "stopped" : "failed";
            undone = reply.text === "" && reply.reasoning === "";
            if (!running.signal.aborted) this.#listener.failed(error);
        }
        const cleared = this.#running !== running;
        if (cleared) return true;
        this.#running = null;
        if (undone) this.messages = before;
        this.#listener.changed();
        return !undone;
    }

    /**
     * @param {Message[]} history
     * @param {Reply} reply which is filled in
     * @param {AbortSignal} signal
     * @returns {Promise<string>} the finish reason
     */
    async #receive(history, reply, signal) {
        await loadModels();
        reply.model = chosenModel();
        let reason = "stop";
        for await (const chunk of streamChat(requestFor(history), signal)) {
            const choice = chunk.choices?.[0];
            reason = choice?.finish_reason ?? reason;
            reply.timings = chunk.timings ?? reply.timings;
            reply.text += choice?.delta?.content ?? "";
            reply.reasoning += choice?.delta?.reasoning_content ?? "";
            this.#listener.grew(reply);
        }
        return reason;
    }
}
