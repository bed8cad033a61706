"""The script that finds, checks and marks the disks to be erased, inside the Debian and Ubuntu installers.

It uses only what debian-installer's BusyBox has, and `udevadm`, `blkid`, `mdadm` and `pvs`.

The installers' own disk matching is not used, because it could pick the wrong disk: it treats the id as a pattern,
knows only one kind of id, and takes the first of several matches.

The mark lets an interrupted install start again on its own half-written disk. It is one line in the last sector before
the first partition, with a digest of the disk's partitions and UUIDs, so partitioning or formatting the disk voids it.
The new OS removes the mark at its first boot. The installer does not, because a server's reboot takes minutes, and an
install that is interrupted during the reboot must be able to start again too.
"""

DISK_SCRIPT = r"""#!/bin/sh
# Works on the disks whose ids are in the file `disk`, one on each line.
#   choose      Prints their devices. Powers the machine off if they must not be erased.
#   erase       Erases their partition tables and signatures.
#   mark        Marks them as written by an unfinished install.
#   unmark      Removes that mark.
#   stop TEXT   Prints the text on the console, and powers the machine off.
# All offsets and sizes are in sectors of 512 bytes.
set -eu
cd "$(dirname "$0")"
MARK=bootstrap-unfinished-install
MARK_SECTOR=2047
# Signatures lie within this distance of the start or the end of a disk or partition.
EDGE=16384

stop() {
  for console in /dev/console /dev/tty0; do
    printf '\r\nbootstrap: %s Powering off.\r\n' "$1" >> "$console" || true
  done
  echo "bootstrap: $1" >&2
  # The pause lets a person at the console read the text.
  sleep 20
  sync
  poweroff -f
  exit 1
}

with_id() {
  udevadm info --export-db | WANTED="$1" awk '
    function compare(id) {
      gsub(/^ +| +$/, "", id); gsub(/ +/, "_", id)
      if (tolower(id) "" == ENVIRON["WANTED"] "") matches = 1
    }
    function finish() {
      if (whole && matches && name != "" && name !~ /^(dm-|md|sr|loop)/) print name
      whole = matches = 0; name = ""
    }
    /^P: / { finish() }
    /^N: / { name = $2 }
    /^E: DEVTYPE=disk$/ { whole = 1 }
    /^S: disk\/by-id\// { compare(substr($0, 15)) }
    /^E: ID_(SERIAL|SERIAL_SHORT|SCSI_SERIAL|WWN|WWN_WITH_EXTENSION)=/ { compare(substr($0, index($0, "=") + 1)) }
    END { finish() }'
}

# Sets `disks` to the disks' kernel names, such as sda. Or sets `why`, and fails.
find_disks() {
  disks=
  while read -r id; do
    set -- $(with_id "$id")
    [ $# = 1 ] || { why="$# disks have the id $id."; return 1; }
    case "$disks " in *" $1 "*) why="Both disk ids name $1."; return 1 ;; esac
    disks="$disks $1"
  done < disk
}

# Prints the name, start and size of each of the disk's partitions.
partitions() {
  for start in /sys/class/block/"$1"/*/start; do
    [ -e "$start" ] || continue
    folder=$(dirname "$start")
    echo "$(basename "$folder") $(cat "$start") $(cat "$folder/size")"
  done
}

sectors() { dd "if=/dev/$1" bs=512 "skip=$2" "count=$3" 2> /dev/null; }
zero() { dd if=/dev/zero "of=/dev/$1" bs=512 "seek=$2" "count=$3" conv=notrunc,fsync 2> /dev/null; }
only_zeros() { [ "$(tr -d '\000' | wc -c)" -eq 0 ]; }
read_mark() { sectors "$1" $MARK_SECTOR 1 | tr -d '\000'; }
signature() { blkid -p -o value -s TYPE -s UUID -s PTUUID -O $(($2 * 512)) -S $(($3 * 512)) "/dev/$1" || true; }

expected_mark() {
  # The page cache of the whole disk does not see what was written through a partition.
  blockdev --flushbufs "/dev/$1"
  digest=$({
    signature "$1" 0 "$(cat "/sys/class/block/$1/size")"
    partitions "$1" | while read -r name start size; do
      found=$(signature "$1" "$start" "$size")
      echo "$start $size $found"
      case $found in *linux_raid_member*)
        offset=$(mdadm --examine "/dev/$name" | awk '/Data Offset/ { print $4 }')
        signature "$1" $((start + ${offset:-0})) $((size - ${offset:-0}))
      esac
    done
  } | sha256sum)
  echo "$MARK ${digest%% *}"
}

is_blank() {
  size=$(cat "/sys/class/block/$1/size") || return 1
  # blkid reports a disk that it cannot read as one without signatures.
  [ "$({ sectors "$1" 0 $EDGE; sectors "$1" $((size - EDGE)) $EDGE; } | wc -c)" -eq $((2 * EDGE * 512)) ] || return 1
  [ -z "$(partitions "$1")" ] || return 1
  status=0
  found=$(blkid -p -o value -s TYPE -s PTTYPE "/dev/$1" 2>&1) || status=$?
  # The table's entries are read too, because the kernel lists no partitions for a damaged table.
  case $status:$found in
    2:) ;;
    0:dos) dd "if=/dev/$1" bs=1 skip=446 count=64 2> /dev/null | only_zeros ;;
    0:gpt)
      block=$(($(cat "/sys/class/block/$1/queue/logical_block_size") / 512))
      { sectors "$1" $((2 * block)) 32; sectors "$1" $((size - block - 32)) 32; } | only_zeros ;;
    *) return 1 ;;
  esac
}

# Prints pairs of names that belong together: a device, and its disk, RAID array, pool or volume group. The lines that
# start with "disk:" name the physical disks.
relations() {
  database=$(udevadm info --export-db) || return 1
  printf '%s\n' "$database" | awk '
    function finish() {
      if (kind == "partition") print name, parent
      if (kind == "disk" && name != "" && name !~ /^(dm-|md|bcache|sr|loop)/) print "disk:", name
      if (type ~ /(raid_member|zfs_member|btrfs)$/ && uuid != "") print name, "uuid:" uuid
      name = kind = type = uuid = ""
    }
    /^P: / { finish(); count = split($2, path, "/"); parent = path[count - 1] }
    /^N: / { name = $2 }
    /^E: DEVTYPE=/ { kind = substr($0, 12) }
    /^E: ID_FS_TYPE=/ { type = substr($0, 15) }
    /^E: ID_FS_UUID=/ { uuid = substr($0, 15) }
    END { finish() }'
  for slave in /sys/class/block/*/slaves/*; do
    [ ! -e "$slave" ] || echo "$(basename "${slave%/slaves/*}") $(basename "$slave")"
  done
  case $database in *ID_FS_TYPE=LVM2_member*)
    volumes=$(pvs --readonly --noheadings -o pv_name,vg_uuid < /dev/null) || return 1
    echo "$volumes" | while read -r device group; do
      if [ -e "$device" ] && [ -n "$group" ]; then echo "$(basename "$(readlink -f "$device")") vg:$group"; fi
    done
  esac
}

# Reads the relations, and prints each other disk that shares an array, pool or volume group with one of `disks`.
entangled() {
  awk -v erased="$disks" '
    $1 == "disk:" { physical[$2] = 1; next }
    NF == 2 { left[NR] = $1; right[NR] = $2 }
    END {
      count = split(erased, names, " ")
      for (n = 1; n <= count; n++) { reached[names[n]] = 1; delete physical[names[n]] }
      do {
        grew = 0
        for (n in left) if ((left[n] in reached) != (right[n] in reached)) {
          reached[left[n]] = 1; reached[right[n]] = 1; grew = 1
        }
      } while (grew)
      for (name in physical) if (name in reached) print name
    }'
}

choose() {
  unchanged="No disk was changed."
  udevadm settle || true
  find_disks || stop "$why $unchanged"
  for disk in $disks; do
    [ "$(cat erases-data)" = yes ] || is_blank "$disk" || [ "$(read_mark "$disk")" = "$(expected_mark "$disk")" ] ||
      stop "The disk $disk holds data, or cannot be read. $unchanged"
  done
  # Erasing one member would damage the data on the other disks. Ubuntu's installer would also wipe the other members.
  related=$(relations) || stop "The RAID arrays and LVM volumes could not be listed. $unchanged"
  others=$(echo "$related" | entangled)
  [ -z "$others" ] ||
    stop "A RAID array, pool or LVM group on$disks also uses $(echo $others), which must be kept. $unchanged"
  for disk in $disks; do echo "/dev/$disk"; done
}

erase() {
  find_disks
  for disk in $disks; do
    # The partitions are listed first, because the kernel forgets them once the table is gone.
    areas=$(partitions "$disk")
    printf '%s\n' "$disk 0 $(cat "/sys/class/block/$disk/size")" "$areas" | while read -r name start size; do
      [ -n "$name" ] || continue
      count=$((size < EDGE ? size : EDGE))
      zero "$disk" "$start" $count
      zero "$disk" $((start + size - count)) $count
    done
    udevadm settle || true
    # If this fails because udev has the disk open, the partitioner replaces the kernel's table anyway.
    blockdev --rereadpt "/dev/$disk" || true
  done
  udevadm settle || true
}

mark() {
  find_disks
  sync
  for disk in $disks; do
    text=$(expected_mark "$disk")
    echo "$text" | dd "of=/dev/$disk" bs=512 seek=$MARK_SECTOR count=1 conv=sync,notrunc,fsync 2> /dev/null
  done
}

unmark() {
  while read -r id; do
    for disk in $(with_id "$id"); do
      case $(read_mark "$disk") in "$MARK "*) zero "$disk" $MARK_SECTOR 1 ;; esac
    done
  done < disk
}

"$@"
"""
