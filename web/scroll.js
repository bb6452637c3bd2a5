/** Keeps the end of the transcript in view, unless the reader has scrolled away from it. */

import { byId } from "./dom.js";

const NEAR_PIXELS = 40;
const ROUNDING_PIXELS = 2;

const scroller = byId("scroller");
const toEnd = byId("to-end");
let following = true;
let lastTop = 0;

/** @returns {number} */
function pixelsBelow() {
    return scroller.scrollHeight - scroller.clientHeight - scroller.scrollTop;
}

/** Goes by direction as well as place: the smallest move up must get away from a reply that keeps growing. */
function noticeScrolling() {
    if (pixelsBelow() <= ROUNDING_PIXELS) {
        following = true;
    } else if (scroller.scrollTop !== lastTop) {
        following = scroller.scrollTop > lastTop && pixelsBelow() < NEAR_PIXELS;
    }
    lastTop = scroller.scrollTop;
    toEnd.hidden = following;
}

/** Goes to the end, and stays there as it moves. */
export function followEnd() {
    following = true;
    toEnd.hidden = true;
    scroller.scrollTop = scroller.scrollHeight;
    lastTop = scroller.scrollTop;
}

/** Lets the transcript grow in the middle without the view moving. */
export function holdPlace() {
    following = false;
}

const resizes = new ResizeObserver(() => (following ? followEnd() : noticeScrolling()));
resizes.observe(scroller);
resizes.observe(byId("transcript"));
scroller.addEventListener("scroll", noticeScrolling);
toEnd.addEventListener("click", () => {
    followEnd();
    scroller.focus();
});
