"""Bidders and a learned auction, each trained in turn against the other's latest weights."""

from dataclasses import replace

import bidarena


def main(rounds=3, steps=1000, pages=10_000):
    """Train into runs/turns, and return one validation day for each round."""
    scenario = replace(bidarena.load_scenario("page"), impressions=pages, ticks=12)
    days = max(pages // 1000, 1)
    options = {"scenario": scenario, "validations": 1, "days": days, "resume": True}
    bidders, auction, results = "house", "genauction", []
    for turn in range(rounds):
        options["seed"] = turn
        # The bidder learns from logs of the current bidders and of `house`.
        bidders = bidarena.train(
            "iql",
            agents=[bidders, "house"],
            mechanism=auction,
            steps=4 * steps,
            validation_days=1,
            out=f"runs/turns/iql-{turn}",
            **options,
        )
        # The auction learns from clicks, on the bids that the new bidders make.
        auction = bidarena.train(
            "genauction",
            agents=bidders,
            mechanism=auction,
            steps=steps,
            queries=days * pages,
            validation_pages=pages,
            out=f"runs/turns/genauction-{turn}",
            **options,
        )
        results.append(day := bidarena.simulate(scenario, bidders, auction, split="validation"))
        print(f"Round {turn}: revenue {day.revenue:,.0f}, liquid welfare {day.liquid_welfare:,.0f}")
    return results


if __name__ == "__main__":
    main()
