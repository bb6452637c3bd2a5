/** The images that wait for the next message. */

import { byId, element, fromTemplate } from "./dom.js";
import { clearError, showError } from "./error.js";
import { onModelChange, takesImages } from "./models.js";

/** @typedef {{name: string, url: string}} Attachment where `url` is a data: URL */

const picker = byId("image-files");
const TYPES = picker.accept.split(",");

/** @type {Attachment[]} */
let images = [];
let changed = () => {};

/** @returns {Attachment[]} */
export function attachments() {
    return images;
}

/** @param {Attachment[]} next */
export function setAttachments(next) {
    images = next;
    byId("attachments").replaceChildren(...images.map(thumbnail));
    changed();
}

/** @param {() => void} listener */
export function onAttachmentsChange(listener) {
    changed = listener;
}

/**
 * @param {Attachment} image
 * @returns {HTMLElement}
 */
function thumbnail(image) {
    const item = fromTemplate("attachment");
    Object.assign(item.querySelector("img"), { src: image.url, alt: image.name });
    const remove = item.querySelector("button");
    remove.title = remove.ariaLabel = `Remove ${image.name}`;
    remove.addEventListener("click", () => {
        setAttachments(images.filter((other) => other !== image));
        byId("draft").focus();
    });
    return item;
}

/**
 * @param {File} file
 * @returns {Promise<Attachment>} rejected unless the file is a readable image of a type that the server takes
 */
async function readImage(file) {
    if (!TYPES.includes(file.type)) throw new TypeError(file.type);
    const url = await new Promise((resolve, reject) => {
        const reader = new FileReader();
        reader.onload = () => resolve(reader.result);
        reader.onerror = reject;
        reader.readAsDataURL(file);
    });
    await new Promise((onload, onerror) => element("img", { onload, onerror, src: url }));
    return { name: file.name, url };
}

/** @param {File[]} files */
async function attach(files) {
    if (files.length === 0) return;
    if (!takesImages()) return showError("This model does not take images.");
    clearError();
    for (const file of files) {
        try {
            const image = await readImage(file);
            setAttachments([...images, image]);
        } catch {
            showError(`${file.name} is not a JPEG, PNG or WebP image.`);
        }
    }
}

onModelChange(() => {
    byId("attach").hidden = !takesImages();
});
byId("attach").addEventListener("click", () => picker.click());
picker.addEventListener("change", () => {
    attach([...picker.files]);
    // Or else choosing the same file again would be no change.
    picker.value = "";
});

byId("draft").addEventListener("paste", (event) => {
    // Office programs put a picture of the copied text beside the text.
    const hasText = event.clipboardData.types.includes("text/plain");
    if (!hasText || takesImages()) attach([...event.clipboardData.files]);
});

// Files are caught for every model, since the browser would otherwise leave the chat to show them.
document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", takesImages());
});
document.addEventListener("dragleave", () => document.body.classList.remove("dropping"));
document.addEventListener("drop", (event) => {
    document.body.classList.remove("dropping");
    if (event.dataTransfer.files.length === 0) return;
    event.preventDefault();
    attach([...event.dataTransfer.files]);
});
