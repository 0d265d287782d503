use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::{Distribution, Poisson};

use super::clients::{Clients, Tick};
use super::level::Level;
use super::outlook::{ASSUMED_HEADROOM, Demand, Outlook};

#[test]
fn the_level_is_steady_under_noise_and_quick_after_a_jump() {
    for seed in 0..5 {
        let (mut level, mut random) = (Level::default(), Xoshiro256PlusPlus::seed_from_u64(seed));
        let mut after = |seconds, rate: f64| {
            (0..seconds).for_each(|_| level.record(Poisson::new(rate).unwrap().sample(&mut random), 1.0));
            level.rate() / rate
        };
        let shares = [after(900, 10.0), after(8, 50.0), after(300, 50.0), after(20, 5.0)];
        let allowed = [0.05, 0.15, 0.04, 0.3];
        assert!(
            shares.iter().zip(allowed).all(|(share, allowed)| (share - 1.0).abs() < allowed),
            "{seed}: {shares:?}"
        );
    }
}

#[test]
fn the_outlook_follows_the_traffics_own_shape() {
    type Shape = fn(u32) -> f64;
    // Each ends after an hour, and has bounds for the highest demand whose chance is over 2%.
    let cases: [(&str, Shape, f64, f64); 6] = [
        ("steady", |_| 10.0, 10.0, 11.0),
        ("a ramp", |second| 10.0 * (f64::from(second) / 1000.0 - 3.6).exp(), 11.0, 13.0),
        ("just after a step", |second| if second < 3540 { 2.0 } else { 10.0 }, 10.0, 11.5),
        ("long after a ramp", |second| f64::from(second.min(600)) / 60.0, 10.0, 11.0),
        ("one burst", |second| if second / 300 == 5 { 10.0 } else { 0.0 }, 0.0, 0.1),
        ("bursts that recur", |second| if second / 300 % 3 == 1 { 10.0 } else { 0.0 }, 9.5, 10.5),
    ];
    for (case, shape, least, most) in cases {
        let (mut outlook, demand) =
            (Outlook::new(ASSUMED_HEADROOM), |second| Demand { rate: shape(second), work: 1.0 });
        (0..3600).for_each(|second| outlook.record(demand(second), 120.0, second.into()));
        let chances = outlook.chances(demand(3599), 120.0, 3600.0);
        let highest = chances.iter().rfind(|(_, chance)| *chance > 0.02).unwrap().0;
        assert!((least - 1e-9..=most).contains(&highest), "{case}: {chances:?}");
    }
}

#[test]
fn jumps_about_a_usual_level_are_expected_from_a_trough_and_not_from_a_peak() {
    let highest_after = |rates: &[f64]| {
        let demand = |second: usize| Demand { rate: rates[second / 300], work: 1.0 };
        let (mut outlook, end) = (Outlook::new(ASSUMED_HEADROOM), rates.len() * 300);
        (0..end).for_each(|second| outlook.record(demand(second), 120.0, second as f64));
        let chances = outlook.chances(demand(end - 1), 120.0, end as f64);
        chances.iter().rfind(|(_, chance)| *chance > 0.01).unwrap().0
    };
    let about_ten = [10.0, 12.0, 8.0, 8.0, 12.0, 12.0, 10.0, 8.0, 10.0, 10.0].repeat(4);
    let [trough, peak] = [7.0, 12.0].map(|last| highest_after(&[&about_ten[..], &[last]].concat()));
    assert!(trough > 11.5 && peak < 13.5, "{trough} and {peak}");
    let long_after_a_drop = highest_after(&[&about_ten[..], &[5.0; 12]].concat());
    assert!(long_after_a_drop < 7.5, "{long_after_a_drop}");
    let climbing: Vec<_> = (0..12).map(|step| 1.25_f64.powi(step)).collect();
    assert!(highest_after(&climbing) > 1.2 * climbing[11]);
}

#[test]
fn fixed_clients_are_told_from_arrivals() {
    type Open = fn(u32) -> u32;
    let cases: [(&str, Open, u64, u64, Option<u32>); 5] = [
        ("each asks again at once", |second| 40 - second % 7 / 6, 4, 0, Some(40)),
        ("independent arrivals", |second| 40 + second * 7 % 5, 4, 0, None),
        ("a queue that grows evenly", |second| 40 + second, 40, 0, None),
        ("a full queue", |_| 40, 4, 1, None),
        ("nothing ends", |_| 40, 0, 0, None),
    ];
    for (case, open, arrived, refused, want) in cases {
        let mut clients = Clients::default();
        (0..60).for_each(|second| {
            clients.record(Tick { at: second.into(), open: open(second), arrived, refused })
        });
        assert_eq!(clients.fixed(), want, "{case}");
    }
}
