"""Text classifiers from transformers, against their own pipelines."""

import pytest
import torch

from auditor import InputError
from auditor.config import ModelConfig
from auditor.models.loading import open_model

transformers = pytest.importorskip("transformers")
from support import texts  # noqa: E402

TEXTS = ["good", "the film was awful .", "a dull talk by Imani", "xyzzy 😀", "fine", "bad " * 20]
LONG = "superb " * 40 + "awful " * 40
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(scope="module")
def pipeline():
    return texts.classifier()


def opened(live=None, **config):
    return open_model(ModelConfig(**config), live, "cpu")


def predicted(model, strings):
    return model.task.predictions(model.predict(model.modality.encode(strings)))


def served(pipeline, strings, **options):
    """Return the pipeline's own scores, with a column for each class."""
    rows = pipeline(strings, top_k=None, truncation=True, **options)
    labels = pipeline.model.config.id2label.values()
    scores = [{each["label"]: each["score"] for each in row} for row in rows]
    return torch.tensor([[row[label] for label in labels] for row in scores])


def test_a_folder_a_module_and_a_pipeline_give_the_pipelines_scores(pipeline, tmp_path):
    pipeline.save_pretrained(tmp_path)
    module = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    expected = served(pipeline, [*TEXTS, LONG])
    for context in (opened(source=f"hf:{tmp_path}"), opened(module), opened(pipeline)):
        with context as model:
            assert model.task.classes == ["negative", "positive"]
            torch.testing.assert_close(predicted(model, [*TEXTS, LONG]), expected)


def test_tuned_weights_load_into_a_language_model(pipeline, tmp_path):
    transformers.BertForMaskedLM(pipeline.model.config).save_pretrained(tmp_path)
    pipeline.tokenizer.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no classifier"), opened(source=f"hf:{tmp_path}"):
        pass
    torch.save(pipeline.model.state_dict(), tmp_path / "tuned.pt")
    with opened(source=f"hf:{tmp_path}", weights=tmp_path / "tuned.pt") as model:
        assert model.task_guessed
        torch.testing.assert_close(predicted(model, TEXTS), served(pipeline, TEXTS))


@pytest.mark.parametrize(
    ("config", "task"),
    [
        ({"problem_type": "multi_label_classification"}, "multilabel"),
        ({"id2label": {0: "stars"}, "problem_type": "regression"}, "regression"),
        ({"id2label": {0: "toxic"}}, "binary"),
    ],
)
def test_outputs_are_read_as_the_pipeline_reads_them(config, task):
    pipeline = texts.classifier(**config)
    with opened(pipeline) as model:
        assert (model.task.name, model.task_guessed) == (task, False)
        torch.testing.assert_close(predicted(model, TEXTS)[:, -1], served(pipeline, TEXTS)[:, -1])


@pytest.mark.parametrize(("side", "kept"), [("right", "superb"), ("left", "awful")])
def test_a_long_text_is_cut_on_the_tokenizers_side_at_the_served_length(pipeline, side, kept):
    tokenizer = texts.tokenizer(truncation_side=side)
    plain, short = (
        transformers.pipeline("text-classification", pipeline.model, tokenizer=tokenizer, **options)
        for options in ({}, {"max_length": 10})
    )
    for context in (opened(short), opened(plain, max_tokens=10)):
        with context as model:
            torch.testing.assert_close(predicted(model, [LONG]), served(short, [LONG]))
            assert model.tokenizer.visible_part(LONG).split() == [kept] * 8
            assert model.tokenizer.are_cut(["bad " * 8, "bad " * 9]).tolist() == [False, True]


@pytest.mark.parametrize("kind", ["Roberta", "GPT2", "FNet"])
def test_other_architectures_give_each_text_the_scores_that_it_gets_alone(kind):
    """RoBERTa offsets its positions, GPT-2 has no padding token, and FNet has no mask."""
    tokenizer = texts.tokenizer(model_max_length=None, model_input_names=["input_ids"])
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=len(tokenizer),
        max_position_embeddings=texts.MAX_TOKENS,
        initializer_range=0.5,
        **SMALL,
    )
    module = getattr(transformers, f"{kind}ForSequenceClassification")(config).eval()
    pipeline = transformers.pipeline("text-classification", module, tokenizer=tokenizer)
    with opened(pipeline) as model:
        limit = model.tokenizer.max_tokens
        assert limit == texts.MAX_TOKENS - (2 if kind == "Roberta" else 0)
        expected = served(pipeline, [*TEXTS, LONG], max_length=limit)
        torch.testing.assert_close(predicted(model, [*TEXTS, LONG]), expected)
        assert model.choose_layers(None)


def test_a_layer_is_the_mean_over_real_tokens_whatever_else_is_in_the_batch(pipeline):
    padded = pipeline.tokenizer(TEXTS, padding=True, return_tensors="pt")
    states = pipeline.model(**padded, output_hidden_states=True).hidden_states[2].detach()
    mask = padded["attention_mask"][..., None]
    with opened(pipeline) as model:
        layers, encode = model.choose_layers(["bert.encoder.layer.1"]), model.modality.encode
        together = model.forward(encode(TEXTS), layers, [1])
        alone = [model.forward(encode([text]), layers, [1]) for text in TEXTS]
    torch.testing.assert_close(together.activations[0], (states * mask).sum(1) / mask.sum(1))
    gradients = torch.cat([result.gradients[0][0] for result in alone])
    torch.testing.assert_close(together.gradients[0][0], gradients)


def test_a_gradient_predicts_the_effect_of_moving_the_layers_mean(pipeline):
    step = torch.linspace(0.01, -0.002, texts.WIDTH)
    with opened(pipeline) as model:
        x = model.modality.encode(TEXTS)
        for layer in model.choose_layers(None):
            start = model.forward(x, [layer], [1])
            with layer.module.register_forward_hook(lambda *args: args[2] + step):
                moved = model.forward(x, [layer])
            torch.testing.assert_close(moved.activations[0], start.activations[0] + step)
            change = model.task.scores(moved.logits, [1]) - model.task.scores(start.logits, [1])
            predicted_change = start.gradients[0][0] @ step
            torch.testing.assert_close(predicted_change, change[:, 0], rtol=0.05, atol=1e-4)


def test_another_tokenizer_is_another_model_to_the_cache_and_the_record(pipeline):
    cased = texts.tokenizer(do_lower_case=False)
    other = transformers.pipeline("text-classification", pipeline.model, tokenizer=cased)
    with opened(pipeline) as first, opened(other) as second:
        assert first.computation_sha256 != second.computation_sha256
        assert first.fingerprint != second.fingerprint


def test_a_missing_tokenizer_and_settings_for_images_are_refused(pipeline, tmp_path):
    pipeline.model.save_pretrained(tmp_path)
    for context, message in [
        (opened(source=f"hf:{tmp_path}"), "no tokenizer"),
        (opened(pipeline.model), "where its tokenizer is"),
        (opened(pipeline, preprocess={"size": 8}), "is for images"),
        (opened(pipeline, classes=["positive", "negative"]), "as output 1"),
    ]:
        with pytest.raises(InputError, match=message), context:
            pass
