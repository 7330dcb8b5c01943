name: radius
