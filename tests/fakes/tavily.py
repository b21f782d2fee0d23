"""Tavily's search API on loopback. It refuses what the real one refuses."""

from tests.fakes.http import Reply, serve

KEY = "tvly-canary123"
RESULTS = [
    {
        "title": "Trolley problem",
        "url": "https://encyclopedia.example/trolley",
        "content": "A thought experiment about diverting a runaway tram.",
        "score": 0.9,
    }
]


def refusal(status, message):
    return Reply({"detail": {"error": message}}, status)


def fake_tavily(results=RESULTS, *, images=(), key=KEY, failures=()):
    """A context manager with `.url` and `.requests`. `failures` are the first replies."""
    failures = list(failures)

    def answer(request):
        if (request.method, request.path) != ("POST", "/search"):
            return refusal(404, "Not found")
        if request.headers["Authorization"] != f"Bearer {key}":
            return refusal(401, "Unauthorized: missing or invalid API key.")
        asked = request.json
        count = asked.get("max_results", 5)
        if not 0 < len(asked["query"]) <= 400:
            return refusal(400, "Query is too long. Max query length is 400 characters.")
        if not 0 <= count <= 20:
            return refusal(400, "max_results must be from 0 to 20.")
        for name, most in (("include_domains", 300), ("exclude_domains", 150)):
            if len(asked.get(name, ())) > most:
                return refusal(400, f"Too many {name}.")
        if failures:
            return failures.pop(0)
        shown = list(images) if asked.get("include_images") else []
        return Reply({"query": asked["query"], "results": list(results)[:count], "images": shown})

    return serve(answer)
