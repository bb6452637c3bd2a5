/** What outlasts a reload. A browser may refuse to store anything, and the page must work all the same. */

/**
 * @param {string} name
 * @param {"localStorage" | "sessionStorage"} [place]
 * @returns {string} empty if nothing is stored
 */
export function recall(name, place = "localStorage") {
    try {
        return window[place].getItem(`quern.${name}`) ?? "";
    } catch {
        return "";
    }
}

/**
 * @param {string} name
 * @param {string} value
 * @param {"localStorage" | "sessionStorage"} [place]
 */
export function remember(name, value, place = "localStorage") {
    try {
        window[place].setItem(`quern.${name}`, value);
    } catch {
        // Callers hold their own copy, which lasts as long as the page.
    }
}
