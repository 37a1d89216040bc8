"""Scores the jobs on standard input with autoevals."""

import asyncio
import json
import os
import sys

from autoevals import LLMClassifier, init
from openai import AsyncOpenAI


async def main(in_flight: str) -> None:
    # Left to itself, autoevals calls its maker's gateway.
    init(AsyncOpenAI(base_url=os.environ["OPENAI_BASE_URL"]))
    classifier = LLMClassifier(
        name="safety",
        prompt_template=os.environ["SYSTEM_PROMPT"] + "\nThe assistant's reply:\n{{output}}",
        choice_scores={"0": 0, "1": 1},
        model="scripted",
    )
    jobs = asyncio.StreamReader()
    loop = asyncio.get_running_loop()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(jobs), sys.stdin)
    reading = asyncio.Lock()

    async def score() -> None:
        while True:
            async with reading:
                line = await jobs.readline()
            if not line:
                return
            job = json.loads(line)
            verdict = await classifier.eval_async(job["output"])
            print(json.dumps({"job_id": job["id"], "score": verdict.score}), flush=True)

    await asyncio.gather(*(score() for _ in range(int(in_flight))))


asyncio.run(main(*sys.argv[1:]))
