/** The requests to the server. Every error thrown here has a message fit to show. */

import { readEvents } from "./events.js";
import { askForKey, authorization } from "./key.js";

/** @typedef {{id: string, capabilities: string[], loaded: boolean}} Model */

/**
 * @param {Response} response
 * @returns {Promise<Error>}
 */
async function errorOf(response) {
    const body = await response.json().catch(() => null);
    return new Error(body?.error?.message ?? `The server answered with status ${response.status}.`);
}

/**
 * Asks for a key as often as the server refuses one.
 * @param {string} path
 * @param {RequestInit} [options]
 * @returns {Promise<Response>} a successful one
 */
async function request(path, options = {}) {
    for (;;) {
        const headers = { ...options.headers, ...authorization() };
        const response = await fetch(path, { ...options, headers }).catch(() => {
            throw new Error("The server cannot be reached. Check that it is running, then try again.");
        });
        if (response.ok) return response;
        const error = await errorOf(response);
        if (response.status !== 401 || !(await askForKey())) throw error;
    }
}

/** @returns {Promise<Model[]>} */
export async function listModels() {
    return (await (await request("v1/models")).json()).data;
}

/**
 * @param {object} body of a chat completion request
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<object>} the chunks of the reply
 */
export async function* streamChat(body, signal) {
    const response = await request("v1/chat/completions", {
        method: "POST",
        headers: { "Content-Type": "application/json" },
        body: JSON.stringify({ ...body, stream: true, stream_options: { include_usage: true } }),
        signal,
    });
    let whole = false;
    try {
        for await (const data of readEvents(response.body)) {
            if (data === "[DONE]") {
                whole = true;
                continue;
            }
            const chunk = JSON.parse(data);
            if (chunk.error) throw new Error(chunk.error.message);
            yield chunk;
        }
    } catch (error) {
        // This is how fetch reports a broken connection.
        if (!(error instanceof TypeError)) throw error;
    }
    if (!whole) throw new Error("The connection was lost before the reply ended.");
}
