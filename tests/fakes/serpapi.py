"""SerpAPI's search, picture search and Lens on loopback, refusing what the real one refuses."""

import io
from email import message_from_bytes

from PIL import Image

from tests.fakes.http import Reply, serve

KEY = "canary123"
PAGES = [{"title": "Doge", "link": "https://memes.example/doge", "snippet": "A Shiba Inu."}]
PICTURES = [
    {
        "title": "Doge photo",
        "link": "https://memes.example/photos/1",
        "thumbnail": "https://cdn.example/small.jpg",
    }
]
_PARAMETERS = {
    "google": {"q", "hl", "gl", "start"},
    "google_images": {"q", "safe", "ijn"},
    "google_lens": {"url", "image_id", "type", "q", "hl", "country"},
}


def fake_serpapi(pages=PAGES, *, pictures=PICTURES, copies=(), key=KEY, failures=()):
    """A context manager with `.url` and `.requests`. `failures` are the first replies."""
    failures, uploads = list(failures), []

    def upload(form):
        if len(form["image"]) > 500_000:
            return Reply({"error": "Image is too large."}, 400)
        if Image.open(io.BytesIO(form["image"])).format not in ("JPEG", "PNG", "WEBP"):
            return Reply({"error": "Unsupported format."}, 400)
        uploads.append(f"upload-{len(uploads)}")
        return Reply({"image_id": uploads[-1]})

    def search(query):
        engine = query.get("engine")
        if not query.keys() - {"engine", "api_key"} <= _PARAMETERS.get(engine, set()):
            return Reply({"error": "Unsupported engine or parameter."}, 400)
        if not (query.get("image_id") in uploads if engine == "google_lens" else query.get("q")):
            return Reply({"error": "Missing query or picture."}, 400)
        name, results = {
            "google": ("organic_results", pages),
            "google_images": ("images_results", pictures),
            "google_lens": ("exact_matches", list(copies))
            if query.get("type") == "exact_matches"
            else ("visual_matches", pictures),
        }[engine]
        found = {name: results} if results else {"error": "Google hasn't returned any results."}
        return Reply({"search_metadata": {"status": "Success"}, **found})

    def answer(request):
        form = form_of(request) if request.method == "POST" else {}
        if (request.query.get("api_key") or form.get("api_key", b"").decode()) != key:
            return Reply({"error": "Invalid API key."}, 401)
        if failures:
            return failures.pop(0)
        if (request.method, request.path) == ("POST", "/image"):
            return upload(form)
        if (request.method, request.path) == ("GET", "/search.json"):
            return search(request.query)
        return Reply({"error": "Not found."}, 404)

    return serve(answer)


def form_of(request):
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    return {
        part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True)
        for part in message_from_bytes(head + request.body).get_payload()
    }
