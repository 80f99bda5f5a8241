"""For the report: what to call the entity study's readings and protocols, and what they mean."""

TERMS = {
    "answer": ("answer log-probability", "that of the whole answer"),
    "answer_percent": ("answer probability", "that of the whole answer"),
    "leaked": (
        "leaked probability",
        "the probability that the next token is of another script or language than the prompt",
    ),
    "features": ("active features", "how many transcoder features are active on the prompt"),
    "features_per_token": ("feature density", "active transcoder features, for each token"),
    "working_doses": (
        "working doses",
        "how many doses raise the answer before the model collapses",
    ),
    "inhibitory_edges": ("inhibitory edges", "how many of a graph's edges have a negative weight"),
    "inhibitory_share": ("inhibitory share", "the share of edges that have a negative weight"),
    "greatest_weight": ("greatest weight", "the natural log of a graph's strongest edge"),
    "correlation": ("correlation", "of features' predicted effects with those of ablating them"),
    "by span": (
        "by span",
        "features move to the same part of the other prompt: before the entity, on it or after it",
    ),
    "by index": ("by index", "features move to the token with the same number, as published"),
    "against unknown": (
        "unknown",
        "the unedited prompt about an entity that the model cannot know",
    ),
    "against known": ("known", "the unedited prompt about a well-known entity"),
}
