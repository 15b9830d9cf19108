// The whole view lives in the URL's fragment, so any view is a link that can be shared.

/** @typedef {Record<string, string | undefined>} Route */
/** @typedef {Record<string, string | string[] | number | boolean | null | undefined>} Values */

/** @returns {Route} */
export function current() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** @param {Values} values Those that are absent, false or empty are left out. A list repeats its name. */
export function query(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => {
    const given = [value].flat().filter((item) => item || item === 0);
    return given.map((item) => [name, String(item)]);
  });
  return new URLSearchParams(pairs).toString();
}

/** @param {Values} values A link to another page. */
export const linkTo = (values) => `#${query(values)}`;

/** @param {Values} changes A link to this page, with these changes. */
export const link = (changes) => linkTo({ ...current(), ...changes });

/** @param {Values} changes */
export function go(changes) {
  location.hash = link(changes);
}

/** Leaves the page of rows that was being shown. */
export const FIRST_PAGE = { before: null, after: null, offset: null };

/** @param {string | undefined} offset As the URL has it, where anyone may have typed it. */
export const placeIn = (offset) => (/^\d+$/.test(offset ?? "") ? Number(offset) : 0);

/**
 * A list stands in the URL with commas between its items, which are encoded, since they may hold commas too.
 * @param {string[]} items
 */
export const packList = (items) => items.map((item) => encodeURIComponent(item)).join(",");

/** @param {string | undefined} packed */
export const unpackList = (packed) => (packed ? packed.split(",").map(decodeItem) : []);

/** @param {string} item Unlike `decodeURIComponent`, this does not throw on a link that was cut short. */
const decodeItem = (item) => new URLSearchParams(`item=${item}`).get("item") ?? "";
