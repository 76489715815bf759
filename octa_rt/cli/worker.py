"""Serve another program with JSON lines on stdin and stdout, keeping the networks loaded."""

import argparse
import json
import os
import sys

from octa_rt.cli.options import add_pipeline_choice, add_pipeline_options, pipeline_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_pipeline_choice(parser)
    add_pipeline_options(parser)
    parser.add_argument(
        "--schema", action="store_true", help="print the JSON Schema of the messages, and exit"
    )


def run(args: argparse.Namespace) -> int:
    if args.schema:
        from octa_rt.cli.protocol import schema

        print(json.dumps(schema(), indent=2))
        return 0

    # The protocol gets its own descriptors. What a native library prints then cannot spoil a message, and
    # on Windows a pending read of stdin cannot block the loading of a library that inspects it.
    with open(os.devnull, "r+b") as nothing:  # noqa: PTH123
        requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(nothing.fileno(), 0)
        os.dup2(2 if sys.stderr else nothing.fileno(), 1)  # A host with no console may pass no stderr.

    from octa_rt.cli.protocol import Error, send
    from octa_rt.cli.serving import Worker
    from octa_rt.pipelines.base import pipeline_class

    try:
        pipeline = pipeline_class(args.pipeline)(**pipeline_keywords(args))
    except Exception as error:
        send(Error.of(None, error), replies)
        raise
    with pipeline:
        # A model set suits one pipeline, so the others take their bundled ones.
        Worker(pipeline, pipeline_keywords(args) | {"models": None}, replies).serve(requests)
    return 0
