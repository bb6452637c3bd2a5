/** Server-sent events from the body of a response, since EventSource cannot POST. */

/**
 * @param {ReadableStream<Uint8Array>} body
 * @returns {AsyncGenerator<string>} the data of each whole event
 */
export async function* readEvents(body) {
    const reader = body.getReader();
    const decoder = new TextDecoder();
    let unfinished = "";
    let data = [];
    for (let read = await reader.read(); !read.done; read = await reader.read()) {
        const lines = (unfinished + decoder.decode(read.value, { stream: true })).split(/\r?\n/);
        unfinished = lines.pop();
        for (const line of lines) {
            if (line.startsWith("data:")) {
                data.push(line.replace(/^data: ?/, ""));
            } else if (line === "" && data.length > 0) {
                yield data.join("\n");
                data = [];
            }
        }
    }
}
