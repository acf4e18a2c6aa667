//! Reads resource claims, device classes and ResourceSlices.

use crate::{
    model::{DeviceClass, DeviceList, DeviceRequest, DeviceRequests, Name, names::TPU},
    translate::wire,
};

/// What a claim asks for. Access for monitoring takes no device from anyone, so it is left out.
pub fn device_requests(claim: &wire::ClaimSpec) -> DeviceRequests {
    let alternatives = |request: &wire::DeviceRequest| -> Vec<_> {
        let exact = request.exactly.as_deref().unwrap_or(request);
        request.first_available.iter().chain([exact]).filter_map(alternative).collect()
    };
    claim.devices.requests.iter().map(alternatives).filter(|it| !it.is_empty()).collect()
}

fn alternative(request: &wire::DeviceRequest) -> Option<DeviceRequest> {
    let class = request.device_class_name.as_deref().filter(|name| !name.is_empty())?;
    let count = request.count.unwrap_or(1).max(1).try_into().unwrap_or(u32::MAX);
    (request.admin_access != Some(true)).then(|| DeviceRequest {
        class: class.into(),
        count: (request.allocation_mode.as_deref() != Some("All")).then_some(count),
    })
}

pub(super) fn class(spec: &wire::DeviceClassSpec) -> DeviceClass {
    DeviceClass {
        driver: spec.selectors.iter().find_map(|it| required_driver(&it.cel.expression)),
        backs_tpu_resource: spec.extended_resource_name.as_deref() == Some(TPU),
    }
}

/// The driver in `device.driver == "NAME"`, alone or joined to other tests by `&&`.
fn required_driver(expression: &str) -> Option<Name> {
    let text: String = expression.split_whitespace().collect();
    let (mut depth, mut start, mut tests) = (0_i32, 0, Vec::new());
    for (at, letter) in text.char_indices() {
        match letter {
            '(' | '[' => depth += 1,
            ')' | ']' => depth -= 1,
            '|' | '?' if depth == 0 => return None,
            '&' if depth == 0 => {
                tests.push(&text[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    tests.into_iter().chain([&text[start..]]).find_map(|test| {
        let quoted = test.strip_prefix("device.driver==")?;
        let name = quoted.strip_prefix(['"', '\''])?.strip_suffix(['"', '\''])?;
        (!name.contains(['"', '\''])).then(|| name.into())
    })
}

pub(super) fn list(spec: wire::ResourceSliceSpec) -> DeviceList {
    let devices = spec.devices.iter().map(|device| device.basic.as_deref().unwrap_or(device));
    let is_usable = |device: &&wire::Device| {
        !device.taints.iter().any(|it| matches!(it.effect.as_str(), "NoSchedule" | "NoExecute"))
    };
    let stated = |device: &wire::Device| device.attributes.chip_count.int?.try_into().ok();
    let count = |devices: usize| u32::try_from(devices).unwrap_or(u32::MAX);
    DeviceList {
        usable: count(devices.clone().filter(is_usable).count()),
        expected: devices.filter_map(stated).fold(count(spec.devices.len()), u32::max),
        driver: spec.driver.into(),
        node: spec.node_name.filter(|name| !name.is_empty()).map(Into::into),
        pool: spec.pool.name.into(),
        generation: spec.pool.generation,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_has_a_driver_only_if_no_other_could_match() {
        for (expression, driver) in [
            (r#"device.driver == "dra.net""#, Some("dra.net")),
            ("device.driver=='a' && device.attributes['a'].rdma", Some("a")),
            ("(has(x.y) || x.z) &&\n device.driver == 'a'", Some("a")),
            ("device.driver == 'a' || device.driver == 'b'", None),
            ("!(x && device.driver == 'a' && y)", None),
            ("device.driver == 'a' + 'b'", None),
            ("device.driver != 'a'", None),
            ("", None),
        ] {
            assert_eq!(required_driver(expression).as_deref(), driver, "{expression}");
        }
    }
}
