"""The model APIs as they look on the wire: Anthropic Messages and OpenAI Responses."""
