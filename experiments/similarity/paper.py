"""The templates and figures of Tabasi, Rezaee and Pilehvar (ACL 2022). All figures are quoted."""

SHOTS = 16
MODEL = "FacebookAI/roberta-large"

TEMPLATES = {
    ("sst2", "manual"): "{text} this movie was {mask}.",
    ("sst2", "autoprompt"): "{text} atmosphere alot dialogue Clone totally {mask}.",
    ("sick", "manual"): "{text}? Answer: {mask}, {text_pair}",
    ("sick", "autoprompt"): "{text} {mask} concretepathic workplace {text_pair}",
}

# WiC's dev and test sets.
TABLE1_SYSTEMS = {
    "Random": ("50.0", "50.0"),
    "Fine-tuned RoBERTa-large": ("", "69.9"),
    "GPT-3, few-shot": ("55.3", "49.4"),
    "PET": ("52.4", "50.7"),
    "P-tuning": ("56.3", ""),
}
TABLE1 = {"cosine": "63.6 ± 0.5", "spearman": "70.2 ± 1.3"}

TABLE2_COLUMNS = ("sst2", "sick", "sick_balanced")
TABLE2_SYSTEMS = {
    "Majority": ("50.0", "56.7", "33.3"),
    "Fine-tuned BERT": ("93.5", "86.7", "84.0"),
    "AutoPrompt, manual template": ("85.2", "", ""),
    "AutoPrompt, its own template": ("91.4", "65.0", "69.3"),
}
TABLE2 = {
    ("manual", "cosine"): ("89.1 ± 2.1", "77.3 ± 1.5", "79.8 ± 0.8"),
    ("manual", "spearman"): ("89.2 ± 1.8", "76.6 ± 2.3", "79.0 ± 1.0"),
    ("autoprompt", "cosine"): ("90.7 ± 2.3", "62.1 ± 1.0", "63.2 ± 1.9"),
    ("autoprompt", "spearman"): ("91.8 ± 1.5", "61.6 ± 0.7", "62.2 ± 1.6"),
}

# Cosine and Spearman on WiC's test set.
TABLE3 = {
    "FacebookAI/roberta-large": ("63.6", "70.2"),
    "google-bert/bert-large-cased": ("69.4", "69.0"),
    "FacebookAI/roberta-base": ("63.8", "68.7"),
    "google-bert/bert-base-cased": ("64.8", "67.1"),
    "openai-community/gpt2-large": ("56.4", "63.3"),
    "openai-community/gpt2": ("62.3", "62.6"),
}

# Six rows of the dev set, each known by how its first sentence starts. All are labelled
# "different". Then the paper's prediction, and its top words for each sentence.
TABLE4 = {
    "The drawing of water": (
        "different",
        "use, extraction, taking, pumping, consumption",
        "paintings, sculptures, something, more, looked",
    ),
    "The body of the car": (
        "different",
        "trunk, roof, chassis, frame, grill",
        "agency, institution, government, commission, equivalent",
    ),
    "The main body of the sound": (
        "different",
        "river, bay, sea, ocean, channel",
        "voices, footsteps, whispers, conversations, cries",
    ),
    "He could not conceal": (
        "same",
        "anger, disgust, irritation, contempt, frustration",
        "anger, rage, frustration, aggression, disgust",
    ),
    "There was a blockage": (
        "same",
        "something, leak, obstruction, defect, overflow",
        "debris, obstruction, water, leak, crack",
    ),
    "The senator received": (
        "same",
        "threats, ridicule, mockery, attacks, threat",
        "backlash, ridicule, mockery, condemnation, criticism",
    ),
}

PRUNING_GAINS = {"wic": "about 10", "sst2": "negligible", "sick": "negligible"}

# The dominant dimension's variance on WiC, over its variance on each other task.
VARIANCE_RATIOS = {"sst2": "6.5", "sick": "27.3"}

NOTEBOOK_COUNTS = {"cosine": 378, "spearman": 440}
