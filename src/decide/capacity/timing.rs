//! How long a replica takes over a request, as a linear function of its lengths and of what else the replica has to do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::stats::Seconds;
use crate::stats::load::Observation;

pub(super) const TERMS: usize = 7;

pub(super) type Terms = [f64; TERMS];

/// Seconds. Prompt tokens are as the gateway estimates them from a body's size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Timing {
    /// Before the first token, whatever the prompt.
    pub per_request: Seconds,
    /// Before the first token, for each token of the prompt.
    pub per_prompt_token: Seconds,
    /// Before the first token, for each token of the prompts that were ahead of it.
    pub per_prompt_token_ahead: Seconds,
    /// For each later token, alone on the replica.
    pub per_output_token: Seconds,
    /// More for each later token, for each other request in the batch.
    pub per_output_token_and_neighbour: Seconds,
    /// More in all, for each token of the prompts that came after it.
    pub per_prompt_token_after: Seconds,
    /// More for a whole answer, which does not show what was ahead of it, for each other request in the batch.
    pub per_neighbour_if_whole: Seconds,
}

/// The mean lengths of a model's requests.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mix {
    pub prompt: f64,
    pub output: f64,
}

impl Timing {
    pub(super) fn weights(self) -> Terms {
        [
            self.per_request,
            self.per_prompt_token,
            self.per_prompt_token_ahead,
            self.per_output_token,
            self.per_output_token_and_neighbour,
            self.per_prompt_token_after,
            self.per_neighbour_if_whole,
        ]
    }

    pub(super) fn of_weights(weights: Terms) -> Self {
        let [request, prompt, ahead, output, neighbour, after, whole] = weights;
        Self {
            per_request: request,
            per_prompt_token: prompt,
            per_prompt_token_ahead: ahead,
            per_output_token: output,
            per_output_token_and_neighbour: neighbour,
            per_prompt_token_after: after,
            per_neighbour_if_whole: whole,
        }
    }

    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self::of_weights(self.weights().map(change))
    }

    pub(super) fn time(self, terms: Terms) -> Seconds {
        terms.iter().zip(self.weights()).map(|(term, weight)| term * weight).sum::<f64>().max(1e-4)
    }

    pub fn first_token_alone(self, prompt: f64) -> Seconds {
        self.per_request + self.per_prompt_token * prompt
    }

    /// What a stream's first token took, less all that the others on its replica can have added.
    pub fn least_first_token_alone(self, seen: &Observation) -> Seconds {
        let crowding =
            seen.neighbours * self.per_output_token_and_neighbour / self.per_output_token.max(1e-9);
        seen.first_token
            .map_or(0.0, |first| (first - self.per_prompt_token * seen.ahead as f64) / (1.0 + crowding))
    }

    pub fn alone(self, mix: Mix) -> Seconds {
        (self.first_token_alone(mix.prompt) + self.per_output_token * (mix.output - 1.0).max(0.0)).max(1e-4)
    }

    /// How much longer a request takes for each other one in its batch.
    pub fn per_neighbour(self, mix: Mix) -> Seconds {
        // Only an answer of several tokens lasts long enough to meet later prompts.
        let after = if mix.output > 2.0 { self.per_prompt_token_after } else { 0.0 };
        let per_prompt_token = after.max(self.per_prompt_token_ahead);
        per_prompt_token * mix.prompt
            + self.per_neighbour_if_whole
            + self.per_output_token_and_neighbour * (mix.output - 1.0).max(0.0)
    }

    /// The seconds of a replica that a request uses up when the replica runs `batch` at once.
    pub fn work(self, mix: Mix, batch: u32) -> Seconds {
        let batch = f64::from(batch.max(1));
        (self.alone(mix) + (batch - 1.0) * self.per_neighbour(mix)) / batch
    }

    /// The largest batch in which the mean token takes no more than `token_time`.
    pub fn batch_within(self, token_time: Seconds, mix: Mix) -> u32 {
        let each = self.per_neighbour(mix) / mix.output.max(1.0);
        (1.0 + (token_time - self.per_output_token).max(0.0) / each.max(1e-12)) as u32
    }

    /// How many times as long as foretold a request took.
    pub fn pace(self, seen: &Observation) -> f64 {
        seen.took / self.time(whole(seen))
    }
}

pub(super) fn until_first_token(seen: &Observation) -> Terms {
    let (ahead, beside) =
        if seen.first_token.is_some() { (seen.ahead as f64, 0.0) } else { (0.0, seen.neighbours) };
    [1.0, seen.prompt as f64, ahead, 0.0, 0.0, 0.0, beside]
}

pub(super) fn after_first_token(seen: &Observation) -> Terms {
    let later = seen.output.saturating_sub(1) as f64;
    [0.0, 0.0, 0.0, later, later * seen.neighbours, if later > 0.0 { seen.after as f64 } else { 0.0 }, 0.0]
}

pub(super) fn whole(seen: &Observation) -> Terms {
    let (first, rest) = (until_first_token(seen), after_first_token(seen));
    std::array::from_fn(|term| first[term] + rest[term])
}
