"""Asking a language model: a local Hugging Face one, or any OpenAI-compatible endpoint.

model = open_model("HuggingFaceTB/SmolLM2-135M-Instruct", store=Path("replies.jsonl"))
(reply,) = model.answer([Request((Message("user", "Say hello."),), max_tokens=20)])
"""

from complab.llm.chat.messages import Message, Reply, Request
from complab.llm.chat.model import Model, open_model

__all__ = ["Message", "Model", "Reply", "Request", "open_model"]
