//! Names of GPU architectures.

pub const DEFAULT_NVIDIA_DEVICE: &str = "sm_90";
pub const DEFAULT_AMD_DEVICE: &str = "gfx942";

/// `sm_90a` for `compute_90a`, and `gfx90a` for `gfx90a:xnack+`. `None` for a name that is not one
/// GPU architecture, such as `native`, `all-major` or `x86-64`.
pub fn parse_device(name: &str) -> Option<String> {
    let name = name.trim_matches(['"', '\'']).split(':').next()?;
    let (vendor_prefix, number) = match name.split_once('_') {
        Some(("sm" | "compute" | "lto", number)) => ("sm_", number),
        _ => ("gfx", name.strip_prefix("gfx")?),
    };
    let is_valid = number.starts_with(|c: char| c.is_ascii_digit())
        && number.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    is_valid.then(|| format!("{vendor_prefix}{number}"))
}

pub fn is_nvidia(device: &str) -> bool {
    device.starts_with("sm_")
}

/// Orders the devices of one vendor from oldest to newest.
pub fn get_generation(device: &str) -> (u32, &str) {
    let number = device.trim_start_matches(|c: char| !c.is_ascii_digit());
    // AMD's last two characters are the minor version and the stepping, in hexadecimal.
    let major = match is_nvidia(device) {
        true => number.trim_end_matches(['a', 'f']),
        false => &number[..number.len().saturating_sub(2)],
    };
    (major.parse().unwrap_or(0), device)
}

/// A PTX version that supports an NVIDIA device, in every clang that knows the device. `None` if
/// version 8.0 does.
pub fn get_required_ptx_version(device: &str) -> Option<u32> {
    match get_generation(device).0 {
        88 | 110 => Some(90),
        ..100 => None,
        100 | 101 | 120 => Some(87),
        _ => Some(88),
    }
}
