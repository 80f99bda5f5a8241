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
    "inhibitory_edges": ("inhibitory edges", "an attribution graph's edges of negative weight"),
    "inhibitory_share": ("inhibitory share", "the share of a graph's edges that are negative"),
    "greatest_weight": ("greatest weight", "that of a graph's strongest excitatory edge"),
    "correlation": (
        "correlation",
        "between what is predicted for each feature of a graph, and what ablating it does",
    ),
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
