"""Scorers for `burr-otel experiment`. Each takes a conversation, and higher is better."""

from examples.reference.corpus import language_of


def _texts(conversation, role):
    messages = (message for message in conversation.messages if message.role == role)
    return [part.text for message in messages for part in message.parts if part.kind == "text"]


def in_their_language(conversation):
    """Return the share of the replies that are in the language of the student's first message."""
    language = language_of(_texts(conversation, "user")[0])
    replies = _texts(conversation, "assistant")
    if not replies:
        return None
    return sum(language_of(reply) == language for reply in replies) / len(replies)


def is_brief(conversation):
    """Return whether every reply has at most 500 characters."""
    return all(len(reply) <= 500 for reply in _texts(conversation, "assistant"))
