"""Pages through HTTP feeds, each with its own cursor, and prints every item once.

A feed answers `URL?page=TOKEN` with `{"items": [...], "next": TOKEN or null}`.
"""

import argparse
import json
import urllib.error
import urllib.parse
import urllib.request

import apache_beam as beam

import wellhead


def fetch_page(url: str, page: str) -> wellhead.PollResult[str]:
    try:
        query = urllib.parse.urlencode({"page": page})
        with urllib.request.urlopen(f"{url}?{query}", timeout=10) as response:
            body = json.load(response)
    except urllib.error.URLError as error:
        if isinstance(error, urllib.error.HTTPError) and error.code < 500 and error.code != 429:
            raise
        # Watch backs off and asks for the same page again.
        raise ConnectionError(str(error)) from error
    if body["next"] is None:
        return wellhead.PollResult.complete(body["items"])
    return wellhead.PollResult.incomplete(body["items"]).with_cursor(body["next"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs="+")
    with beam.Pipeline(runner="FnApiRunner", argv=[]) as pipeline:
        (
            pipeline
            | beam.Create(parser.parse_args().urls)
            # Only neighbouring pages can overlap, so only the last one's keys are kept.
            | wellhead.Watch(fetch_page, 0.1, cursor="", retention="listed")
            | beam.MapTuple(print)
        )


if __name__ == "__main__":
    main()
