/** Joins the conversation to the parts of the page. */

import { Chat } from "./chat.js";
import { focusComposer, setBusy, setUpComposer } from "./composer.js";
import { byId } from "./dom.js";
import { clearError, showError } from "./error.js";
import { loadModels, onModelChange, takesImages } from "./models.js";
import { followEnd } from "./scroll.js";
import { showChat, showGrowth } from "./transcript.js";

const chat = new Chat({
    began() {
        clearError();
        followEnd();
        focusComposer();
    },
    changed() {
        showChat(chat);
        setBusy(chat.busy);
        noteUnseenImages();
    },
    grew: showGrowth,
    failed: (error) => showError(error.message),
});

/** @returns {void} */
function noteUnseenImages() {
    byId("blind-note").hidden = takesImages() || !chat.messages.some(({ images }) => images?.length > 0);
}

setUpComposer({ send: (message) => chat.send(message), stop: () => chat.stop() });
onModelChange(noteUnseenImages);
byId("new-chat").addEventListener("click", () => {
    chat.clear();
    clearError();
    focusComposer();
});
loadModels().catch((error) => showError(error.message));
