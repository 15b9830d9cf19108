//! The page's own files, which hold no data.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";
/// Each is a path, a content type and the content.
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/api.js", SCRIPT, include_str!("page/api.js")),
    ("/app.js", SCRIPT, include_str!("page/app.js")),
    ("/bounds.js", SCRIPT, include_str!("page/bounds.js")),
    ("/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/event-grid.js", SCRIPT, include_str!("page/event-grid.js")),
    ("/event-view.js", SCRIPT, include_str!("page/event-view.js")),
    ("/events-panel.js", SCRIPT, include_str!("page/events-panel.js")),
    ("/export.js", SCRIPT, include_str!("page/export.js")),
    ("/findings.js", SCRIPT, include_str!("page/findings.js")),
    ("/format.js", SCRIPT, include_str!("page/format.js")),
    ("/group.js", SCRIPT, include_str!("page/group.js")),
    ("/json-text.js", SCRIPT, include_str!("page/json-text.js")),
    ("/outage.js", SCRIPT, include_str!("page/outage.js")),
    ("/overview.js", SCRIPT, include_str!("page/overview.js")),
    ("/queue.js", SCRIPT, include_str!("page/queue.js")),
    ("/route.js", SCRIPT, include_str!("page/route.js")),
    ("/screen.js", SCRIPT, include_str!("page/screen.js")),
    ("/search.js", SCRIPT, include_str!("page/search.js")),
    ("/server-events.js", SCRIPT, include_str!("page/server-events.js")),
    ("/stream.js", SCRIPT, include_str!("page/stream.js")),
    ("/table-panel.js", SCRIPT, include_str!("page/table-panel.js")),
    ("/tail.js", SCRIPT, include_str!("page/tail.js")),
    ("/widgets.js", SCRIPT, include_str!("page/widgets.js")),
    ("/vendor/lit-html.js", SCRIPT, include_str!("page/vendor/lit-html.js")),
];

pub(crate) fn routes() -> Router {
    let mut router = Router::new();
    for &(path, content_type, content) in FILES {
        router = router.route(path, get(async move || ([(CONTENT_TYPE, content_type)], content)));
    }
    router
}
