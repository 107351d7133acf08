//! Logs from Debian 12 under OVMF 2022.11, each with the value that PCR 7 had in that boot.

use crate::event_log::pcr_7_digests;
use crate::quote::{replay, shows_secure_boot};

const OFF: &[u8] = include_bytes!("logs/ovmf-off.bin");
const ON: &[u8] = include_bytes!("logs/ovmf-on.bin");

#[test]
fn real_logs_replay_to_their_pcr_and_show_whether_secure_boot_was_on() {
    for (log, pcr, was_on) in
        [(OFF, include_str!("logs/ovmf-off.pcr7"), false), (ON, include_str!("logs/ovmf-on.pcr7"), true)]
    {
        let digests: Vec<[u8; 32]> = pcr_7_digests(log).into_iter().map(|digest| digest.try_into().unwrap()).collect();
        assert_eq!(hex::encode_upper(replay(&digests)), pcr.trim());
        assert_eq!(shows_secure_boot(&digests), was_on);
    }
}

#[test]
fn padding_after_a_log_is_ignored() {
    for byte in [0, 0xff] {
        assert_eq!(pcr_7_digests(&[ON, &[byte; 100]].concat()), pcr_7_digests(ON));
    }
}

#[test]
fn fuzz_event_logs() {
    muster_fuzz::bytes(&[OFF, ON, &ON[..1000]], |log| {
        let digests = pcr_7_digests(log);
        assert!(digests.iter().all(|digest| digest.len() == 32));
        assert!(digests.starts_with(&pcr_7_digests(&log[..log.len() / 2])));
    });
}
