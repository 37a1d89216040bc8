"""Checks Juror's requests to decision models against the official clients' types, and then sends
each through its client, with strict checks of the reply."""

import json
import sys

import openai
import pydantic
import typesafe_sdk
from openai.types.decision_create_params import DecisionCreateParams
from typesafe_sdk._schemas.models import SystemOneRequest

url, path = sys.argv[1:]
typesafe = typesafe_sdk.TypeSafeClient(base_url=url.removesuffix("/v1"), api_key="none")
client = openai.OpenAI(base_url=url, api_key="none", _strict_response_validation=True)
kinds = {"noul": typesafe_sdk.Noul, "choice": typesafe_sdk.Choice, "score": typesafe_sdk.Score}
question_type = pydantic.TypeAdapter(openai.types.decision_create_params.Question)

with open(path) as file:
    bodies = json.load(file)
answered = set()
for body in bodies:
    if "state" in body:
        assert SystemOneRequest.model_validate(body).model_dump(exclude_unset=True) == body
        questions = {
            name: kinds[fields["type"]](**{key: it for key, it in fields.items() if key != "type"})
            for name, fields in body["questions"].items()
        }
        answers = typesafe.system_one(body["state"], questions, model=body["model"]).answers
        assert answers.keys() == questions.keys()
        answered |= {type(answer).__name__ for answer in answers.values()}
    else:
        assert body.keys() <= DecisionCreateParams.__annotations__.keys()
        for question in body["questions"]:
            checked = question_type.validate_python(question)
            lists = {key: list(checked[key]) for key in ("choices", "levels") if key in checked}
            assert checked | lists == question
        answers = client.decisions.create(**body).answers
        assert [it.name for it in answers] == [it["name"] for it in body["questions"]]
        answered |= {answer.type for answer in answers}
assert answered == {"NoulAnswer", "ChoiceAnswer", "ScoreAnswer", "predicate", "choice", "score"}, answered
