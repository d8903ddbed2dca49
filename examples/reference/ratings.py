"""Plays the students who rate a turn, from what they were told."""

import burr_otel
from examples.reference.corpus import language_of


def complaint_about(desk):
    """Return what a student would find wrong with the latest turn, or None."""
    if desk.intent == "refund":
        fair_amount = round(desk.order.price * desk.order.unused_share(), 2)
        if desk.approved and desk.amount != fair_amount:
            return f"Wrong amount. I should get {fair_amount:g} {desk.order.currency}."
        return None
    reply = desk.history[-1]
    is_apology = reply["content"].startswith("Sorry")
    if not is_apology and language_of(reply["content"]) != language_of(desk.question):
        return "The answer is not in my language."
    return None


def rate(app):
    """Send the student's stars for the turn that `app` has just finished, as a web page would."""
    complaint = complaint_about(app.state.data)
    stars = 1 if complaint else 4 + app.sequence_id % 2
    burr_otel.feedback(app.uid, "stars", stars, sequence_id=app.sequence_id, comment=complaint)
