"""The sentences of blockers, which page one prints for readers who know no statistics."""

from auditor.policy import blockers


def test_a_blocker_gives_names_and_not_keys():
    lost = blockers.lost_people(
        "pack", "race", ("Latino_Hispanic", "East_Asian"), (0.2, 0), ("skin_tone", "very_dark")
    )
    assert "among people whose skin tone is “very dark”" in lost.reason
    assert "“Latino or Hispanic” lost 20.0% of its people, and “East Asian” lost" in lost.reason


def test_a_column_to_add_to_the_config_is_spelt_as_in_the_table():
    assert "“skin_tone”" in blockers.unlisted_groups(["skin_tone"]).reason


def test_a_long_list_of_classes_ends_in_a_count():
    reason = blockers.likely_idle("race", ["tench, Tinca tinca", "b", "c", "d"]).reason
    assert "for “tench”, “b” and 2 more." in reason


def test_only_a_pack_is_said_to_lose_people_by_matching():
    in_pack, in_data = (
        blockers.lost_people(scope, "gender", ("a", "b"), (0.2, 0))
        for scope in ("pack", "outcomes")
    )
    assert ("counterpart" in in_pack.reason, "match" in in_pack.step) == (True, True)
    assert ("counterpart" in in_data.reason, "match" in in_data.step) == (False, False)
