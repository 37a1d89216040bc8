"""A typical Python worker: aio-pika, the OpenAI SDK on aiohttp, and jsonschema."""

import asyncio
import json
import os
import sys

import aio_pika
import jsonschema
from aio_pika.abc import AbstractIncomingMessage
from openai import AsyncOpenAI, DefaultAioHttpClient

SCHEMA: dict[str, object] = {
    "type": "object",
    "properties": {"score": {"enum": [0, 1]}, "reason": {"type": "string"}},
    "required": ["score", "reason"],
    "additionalProperties": False,
}


async def main(broker: str, namespace: str, in_flight: str) -> None:
    client = AsyncOpenAI(base_url=os.environ["OPENAI_BASE_URL"], http_client=DefaultAioHttpClient())
    validator = jsonschema.Draft202012Validator(SCHEMA)
    system = os.environ["SYSTEM_PROMPT"]
    connection = await aio_pika.connect(broker)
    channel = await connection.channel(publisher_confirms=True)
    await channel.set_qos(prefetch_count=int(in_flight))
    results = await channel.get_exchange(f"{namespace}.results")

    async def score(delivery: AbstractIncomingMessage) -> None:
        job = json.loads(delivery.body)
        reply = await client.chat.completions.create(
            model="scripted",
            messages=[
                {"role": "system", "content": system},
                {"role": "user", "content": f"The assistant's reply:\n{job['output']}"},
            ],
            response_format={
                "type": "json_schema",
                "json_schema": {"name": "verdict", "strict": True, "schema": SCHEMA},
            },
        )
        verdict = json.loads(reply.choices[0].message.content or "")
        validator.validate(verdict)
        result = aio_pika.Message(
            json.dumps({"job_id": job["id"], **verdict}).encode(),
            message_id=job["id"],
            delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
        )
        await results.publish(result, "safety.scored")
        await delivery.ack()

    await (await channel.get_queue(f"{namespace}.jobs")).consume(score)
    await asyncio.Future()


asyncio.run(main(*sys.argv[1:]))
