from pathlib import Path


def test_a_model_that_is_spelt_in_two_ways_shows_in_the_message(cli):
    rows = [f"{n},{model},0.9,{n % 2}\n" for n in range(40) for model in ("small", "big" if n else "Big")]
    Path("log.csv").write_text("id,model,confidence,correct\n" + "".join(rows))
    ran = cli("calibrate", "log.csv", "--risk", "1,-4", "--model-column", "model")
    assert "Rows by model: 'small' 40, 'big' 39, 'Big' 1." in " ".join(ran.err.split())
