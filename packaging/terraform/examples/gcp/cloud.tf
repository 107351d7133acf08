# Addresses are made before the machines, whose user data names the controller's. NOT RUN against a cloud.

variable "region" {
  type = string
}

variable "zone" {
  type = string
}

variable "subnetwork" {
  type = string
}

resource "google_compute_address" "node" {
  for_each     = local.roles
  name         = each.key
  region       = var.region
  subnetwork   = var.subnetwork
  address_type = "INTERNAL"
}

resource "google_compute_address" "bastion" {
  name   = "bastion1-public"
  region = var.region
}

# Google changes metadata in place, and cloud-init runs once. So new user data has to replace the machine.
resource "terraform_data" "user_data" {
  for_each         = local.roles
  triggers_replace = nonsensitive(sha256(module.muster.user_data[each.key]))
}

# Its `id` is a path that a replacement has too, so the `machines` module gets `instance_id`.
resource "google_compute_instance" "node" {
  for_each     = local.roles
  name         = each.key
  zone         = var.zone
  machine_type = "e2-small"
  metadata     = { user-data = module.muster.user_data[each.key] }

  # The image must have cloud-init.
  boot_disk {
    initialize_params {
      image = "ubuntu-os-cloud/ubuntu-2404-lts-amd64"
    }
  }

  network_interface {
    subnetwork = var.subnetwork
    network_ip = google_compute_address.node[each.key].address

    dynamic "access_config" {
      for_each = each.key == "bastion1" ? [google_compute_address.bastion.address] : []
      content {
        nat_ip = access_config.value
      }
    }
  }

  lifecycle {
    replace_triggered_by = [terraform_data.user_data[each.key]]
  }
}
