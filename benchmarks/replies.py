"""Replies as providers send them."""


def openai_chat(n):
    usage = {
        "prompt_tokens": 1200 + n,
        "completion_tokens": 300 + n,
        "total_tokens": 1500 + 2 * n,
        "prompt_tokens_details": {"cached_tokens": n, "audio_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": n // 2, "audio_tokens": 0},
    }
    choices = [{"index": 0, "message": {"role": "assistant", "content": "Hello"}, "finish_reason": "stop"}]
    return {
        "id": f"c{n}",
        "model": "gpt-4o-2024-08-06",
        "service_tier": "default",
        "choices": choices,
        "usage": usage,
    }


def openai_responses(n):
    usage = {
        "input_tokens": 1200 + n,
        "output_tokens": 300 + n,
        "total_tokens": 1500 + 2 * n,
        "input_tokens_details": {"cached_tokens": n},
        "output_tokens_details": {"reasoning_tokens": n // 2},
    }
    output = [{"type": "reasoning"}, {"type": "message", "content": []}]
    return {"id": f"r{n}", "model": "gpt-5-2025-08-07", "output": output, "usage": usage}


def anthropic(n):
    usage = {
        "input_tokens": 200 + n,
        "output_tokens": 300 + n,
        "cache_read_input_tokens": 4000,
        "cache_creation_input_tokens": 2 * n,
        "cache_creation": {"ephemeral_5m_input_tokens": n, "ephemeral_1h_input_tokens": n},
        "service_tier": "standard",
    }
    return {"id": f"m{n}", "model": "claude-sonnet-4-5-20250929", "usage": usage}


def gemini(n):
    usage = {
        "promptTokenCount": 1200 + n,
        "candidatesTokenCount": 300,
        "thoughtsTokenCount": n,
        "totalTokenCount": 1500 + 2 * n,
        "promptTokensDetails": [
            {"modality": "TEXT", "tokenCount": 1200},
            {"modality": "AUDIO", "tokenCount": n},
        ],
    }
    return {
        "responseId": f"g{n}",
        "modelVersion": "gemini-2.5-flash",
        "candidates": [{}],
        "usageMetadata": usage,
    }


# By name: what makes a body, the provider, and the peer's name for the shape.
SHAPES = {
    "OpenAI chat": (openai_chat, "openai", "chat"),
    "OpenAI responses": (openai_responses, "openai", "responses"),
    "Anthropic": (anthropic, "anthropic", "default"),
    "Gemini": (gemini, "google", "default"),
}
